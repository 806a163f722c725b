"""Opens the model or tokenizer at a path that a user gave, whichever tool wrote it."""

import contextlib
import warnings
from pathlib import Path

from torch import Tensor

from uer import storage
from uer.catalogue import ConfigOptions, read_config_path
from uer.data.dataset import Dataset
from uer.data.schema import Schema
from uer.errors import UerError
from uer.interop.conversion import names_examples
from uer.interop.huggingface import files
from uer.interop.huggingface.families import family_of
from uer.interop.huggingface.importing import config_for, import_model
from uer.interop.uerpy import checkpoints, flags
from uer.model.model_file import ModelFile
from uer.nn.options import TransformerOptions
from uer.settings import Settings
from uer.text.base import Tokenizer
from uer.text.choice import TokenizerChoice
from uer.text.tokenizers.huggingface import NoTokenizer
from uer.training.data import DataOptions

NAMING_FLAGS = ("spm_model_path", "vocab_path", "merges_path", "tokenizer", "do_lower_case")


def open_model(path: str, settings: Settings | None = None) -> ModelFile:
    """`settings` supply the config and the tokenizer of a model that comes without them."""
    settings = settings or Settings({})
    if files.is_repository(path):
        return _open_repository(path, settings)
    if tensors := files.read_state_dict(Path(path)):
        return _open_state_dict(path, tensors, settings)
    return ModelFile.open(path)


def open_schema(path: str) -> Schema:
    """The tokenizers of a dataset or a model."""
    if files.is_repository(path):
        return Schema(files.read_tokenizer(path))
    if files.read_state_dict(Path(path)):
        return Schema(files.read_tokenizer(str(Path(path).parent)))
    return Schema.from_state(storage.load(path, "dataset", "model", "checkpoint"))


def _open_repository(name: str, settings: Settings) -> ModelFile:
    config = files.read_config(name)
    # Weights are the large download, so all that can be refused without them comes first.
    family_of(config, name).options_of(config, name)
    try:
        # With a tokenizer of its own, the flags describe the corpus's, which may extend it.
        tokenizer, is_own = files.read_tokenizer(name), True
    except NoTokenizer:
        if not (flagged := _flagged_tokenizer(settings)):
            raise
        tokenizer, is_own = flagged, False
    return import_model(name, config, files.read_weights(name), tokenizer, padded=is_own)


def _open_state_dict(path: str, tensors: dict[str, Tensor], settings: Settings) -> ModelFile:
    """A file of named tensors and nothing else. Their names tell which tool wrote it."""
    if checkpoints.is_checkpoint(tensors):
        return _open_uer_py(checkpoints.Checkpoint(path, tensors), settings)
    folder = Path(path).parent
    if config_path := settings.take(ConfigOptions).config_path:
        config = read_config_path(config_path)
    elif (folder / "config.json").is_file():
        config = files.read_config(str(folder))
    else:
        raise UerError(f"{path} holds weights but no settings. Give its config as --config_path.")
    if not files.is_config(config):
        config = config_for(
            Settings(settings.typed, config).take(TransformerOptions), tensors, path
        )
    flagged = _flagged_tokenizer(settings)
    tokenizer = flagged or files.read_tokenizer(str(folder))
    return import_model(path, config, tensors, tokenizer, padded=not flagged)


def _open_uer_py(checkpoint: checkpoints.Checkpoint, settings: Settings) -> ModelFile:
    folder, config = Path(checkpoint.name).parent, settings.config
    beside = str(folder / "config.json") if (folder / "config.json").is_file() else None
    if not config and (config_path := settings.take(ConfigOptions).config_path or beside):
        config = read_config_path(config_path)
    described = Settings({}, config)
    flags.translate(described, ours=["encoder"])
    described.typed = settings.typed
    for name in checkpoints.DECIDED_BY_TENSORS:
        settings.config.pop(name, None)
        described.config.pop(name, None)
    tokenizer = _flagged_tokenizer(settings) or files.read_tokenizer(str(folder))
    # A vocabulary does not say how text is split, but a dataset that was made with it does.
    for path in settings.take(DataOptions).dataset_path[:1]:
        if not names_examples(path):
            with contextlib.suppress(UerError):
                own = open_schema(path).tokenizer.without_added()
                tokenizer = own if _same_vocabulary(own, tokenizer) else tokenizer
    return checkpoint.model_file(described, tokenizer)


def schema_of_ids(settings: Settings, known: Schema | None, name: str, layout: str) -> Schema:
    """For files of bare ids: what the flags name, or else what a model or a dataset has."""
    tokenizer = _flagged_tokenizer(settings)
    if known and (tokenizer is None or _same_vocabulary(tokenizer, known.tokenizer)):
        tokenizer = known.tokenizer.without_added()
    if tokenizer is None:
        raise UerError(
            f"{name} holds ids but no vocabulary. Give the one it was made with as --vocab_path."
        )
    if layout != "parallel":
        return Schema(tokenizer)
    target = _finished(TokenizerChoice.of_target(settings))
    return Schema(tokenizer, target or (known.own_target_tokenizer if known else None))


def confirm_tokenizers(settings: Settings, dataset: Dataset) -> None:
    """A dataset has its tokenizers, so flags that name them may only agree."""
    given = {k: v for k, v in (settings.config | settings.typed).items() if k not in settings.taken}
    for side, own in (("", dataset.schema.tokenizer), ("tgt_", dataset.schema.target_tokenizer)):
        named = {name: given[side + name] for name in NAMING_FLAGS if side + name in given}
        flagged = _flagged_tokenizer(Settings(named))
        if flagged and not _same_vocabulary(flagged, own):
            raise UerError(
                f"{dataset.name} was made with another vocabulary ({own.description()}). Leave "
                f"out --{side}{next(iter(named))}, or preprocess the corpus again with it."
            )
        for name in (side + name for name in named if side + name in settings.typed):
            settings.taken.add(name)
            warnings.warn(
                f"--{name} is not needed: {dataset.name} has its tokenizer ({own.description()}).",
                stacklevel=2,
            )


def _same_vocabulary(first: Tokenizer, second: Tokenizer) -> bool:
    return first.own_pieces() == second.own_pieces()


def _flagged_tokenizer(settings: Settings) -> Tokenizer | None:
    """The tokenizer that the settings name, if they name a finished one."""
    if path := (settings.config | settings.typed).get("tokenizer_from"):
        settings.taken.add("tokenizer_from")
        return open_schema(str(path)).tokenizer.without_added()
    return _finished(TokenizerChoice.of(settings))


def _finished(choice: TokenizerChoice | None) -> Tokenizer | None:
    if choice and any(k.endswith("_path") and path for k, path in vars(choice.options).items()):
        return choice.build(())
    return None
