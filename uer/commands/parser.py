"""Makes flags of options. The parser only gathers strings; `uer.settings` judges them."""

import argparse
from collections.abc import Iterator
from typing import Any, NoReturn

from uer.commands.flags import Sections, read_settings
from uer.errors import UerError, suggestion
from uer.interop.configs import ConfigOptions
from uer.interop.uerpy.flags import their_names
from uer.settings import Flag, flags_of


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def error(self, message: str) -> NoReturn:
        raise UerError(f"{message[0].upper()}{message[1:]}. See --help.")


def grouped(sections: Sections) -> Iterator[tuple[str, list[Flag], list[str]]]:
    """Each heading, the flags that first appear under it, and a mention of those it shares.

    A shared flag's mention has its default, if that is another one here.
    """
    first: dict[str, Flag] = {}
    for title, options in sections:
        if flags := flags_of(options):
            shared = [
                f"--{flag.name}"
                + (
                    f" (default: {default_of(flag) or 'none'})"
                    if flag.default != first[flag.name].default
                    else ""
                )
                for flag in flags
                if flag.name in first
            ]
            own = [flag for flag in flags if flag.name not in first]
            first |= {flag.name: flag for flag in own}
            yield title, own, shared


def default_of(flag: Flag) -> str:
    values = flag.default if flag.is_list else [flag.default]
    return " ".join(
        str(v).lower() if flag.kind is bool else str(v) for v in values if v is not None
    )


def parse(verb: str, purpose: str, command: Any, arguments: list[str]) -> dict[str, Any]:
    # Plugins come first, since their options are flags too.
    early = Parser(add_help=False)
    early.add_argument("--plugin", nargs="+", action="extend")
    if any(options is ConfigOptions for _, options in command.sections()):
        early.add_argument("--config_path")
    read_settings(vars(early.parse_known_args(arguments)[0]))

    parser = Parser(
        prog=f"uer {verb}", description=f"{purpose.capitalize()}.", usage=_usage(command)
    )
    names = []
    for title, flags, shared in grouped(command.sections()):
        group = parser.add_argument_group(
            title, f"also {', '.join(shared)}".replace("%", "%%") if shared else None
        )
        for flag in flags:
            group.add_argument(f"--{flag.name}", **_argument(flag))
            names.append(flag.name)
    for name in their_names(names):
        parser.add_argument(f"--{name}", nargs="*", help=argparse.SUPPRESS)
        names.append(name)
    if positional := getattr(command, "POSITIONAL", None):
        parser.add_argument("positional", nargs="*", help=argparse.SUPPRESS)
    known, unknown = parser.parse_known_args(arguments)
    values = vars(known)
    for argument in unknown:
        if argument.startswith("-"):
            name = argument.lstrip("-").partition("=")[0]
            raise UerError(f"Unknown flag {argument}.{suggestion(name, names, '--')} See --help.")
        if not positional:
            raise UerError(f"The value {argument!r} follows no flag that takes it. See --help.")
    given = [*values.pop("positional", []), *unknown]
    return values | ({positional: given} if positional and given else {})


def _usage(command: Any) -> str:
    positional = getattr(command, "POSITIONAL", "")
    return f"%(prog)s {f'[{positional.upper()}] ' if positional else ''}[--flag value ...]"


def _argument(flag: Flag) -> dict[str, Any]:
    default = default_of(flag)
    text = flag.help + (f" (default: {default})" if default and flag.default is not False else "")
    metavar = (
        "{" + ",".join(map(str, flag.choices)) + "}" if flag.choices else flag.kind.__name__.upper()
    )
    argument = {"help": text.replace("%", "%%"), "metavar": metavar}
    if flag.is_list:
        return argument | {"nargs": "+", "action": "extend"}
    return argument | ({"nargs": "?", "const": True} if flag.kind is bool else {})
