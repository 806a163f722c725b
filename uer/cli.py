"""The `uer` command. Each verb is a module of `uer.commands`."""

import errno
import gc
import importlib
import io
import os
import signal
import sys
import warnings

import uer
from uer.errors import RunError, UerError, suggestion

VERBS = {
    "preprocess": "turn a corpus into a dataset",
    "pretrain": "train a model, or resume its training",
    "finetune": "train a model on a labelled task, and keep its best epoch",
    "predict": "apply a fine-tuned model to new texts",
    "embed": "write a vector for each text",
    "evaluate": "score a model on a dataset",
    "fill-mask": "show the likeliest tokens for each [MASK]",
    "generate": "continue or translate texts",
    "vocab": "learn, extend or merge a vocabulary, and report its coverage",
    "check-target": "test a target for the usual faults",
    "check-device": "test the fast paths on this machine, and measure its speed",
    "compare": "show runs' differing settings, final scores and curves",
    "export": "write a model as a Hugging Face folder",
    "inspect": "summarise a dataset or a model, and show examples",
}


def main(verb: str | None = None) -> None:
    arguments = [verb, *sys.argv[1:]] if verb else sys.argv[1:]
    warnings.formatwarning = lambda message, *_, **__: f"uer: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        run(arguments)
        sys.stdout.flush()
    except UerError as error:
        print(f"uer: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        print(f"uer: Cannot write the output: {error.strerror}.", file=sys.stderr)
        sys.exit(RunError.exit_status)


def run(arguments: list[str]) -> None:
    verb = arguments[0] if arguments else "--help"
    if verb in ("-h", "--help"):
        listing = "\n".join(f"  {name:<14}{purpose}" for name, purpose in VERBS.items())
        print(f"usage: uer COMMAND [--help] ...\n\n{uer.__doc__}\n\n{listing}")
    elif verb == "--version":
        print(uer.__version__)
    elif verb not in VERBS:
        raise UerError(f"Unknown command {verb!r}.{suggestion(verb, VERBS)} See uer --help.")
    else:
        # Importing torch makes many objects that are never freed. Keeping the garbage collector
        # away from them, now and at exit, saves half a second.
        gc.disable()
        from uer.commands.parser import parse

        command = importlib.import_module(f"uer.commands.{verb.replace('-', '_')}")
        gc.freeze()
        gc.enable()
        command.main(**parse(verb, VERBS[verb], command, arguments[1:]))
