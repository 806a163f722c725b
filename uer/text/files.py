"""The one place where bytes become lines of text."""

import codecs
import functools
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from uer.errors import UerError

MAX_LINE_CHARACTERS = 2**24
# Stands where bytes did not decode, so that the error can name the line.
UNDECODABLE = "\udcff"
codecs.register_error("uer.mark", lambda error: (UNDECODABLE, error.end))


def decode_lines(binary: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Lines that end in LF whatever the file's line ends, without byte-order marks."""
    try:
        text = io.TextIOWrapper(binary, encoding, errors="uer.mark")
    except LookupError:
        raise UerError(f"--encoding {encoding} is not an encoding that Python knows.") from None
    read_line = functools.partial(text.readline, MAX_LINE_CHARACTERS + 1)
    with text:
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) > MAX_LINE_CHARACTERS and not line.endswith("\n"):
                raise UerError(
                    f"{name}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters. Break it into shorter lines."
                )
            yield line.removeprefix("\ufeff")


def is_undecodable(line: str, number: int) -> bool:
    # UTF-16 that is read as UTF-8 can decode without error, but is full of NULs.
    return UNDECODABLE in line or (number == 1 and "\0" in line)


def read_lines(path: str) -> Iterator[str]:
    """The lines of a UTF-8 file, without their ends."""
    if not Path(path).exists() or Path(path).is_dir():
        raise UerError(f"{path}: no such file. Check the path.")
    for number, line in enumerate(decode_lines(open(path, "rb"), path), 1):  # noqa: SIM115
        if is_undecodable(line, number):
            raise UerError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
        yield line.removesuffix("\n")
