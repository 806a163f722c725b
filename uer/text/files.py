"""The one place where bytes become lines of text."""

import codecs
import functools
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from uer.errors import UerError

MAX_LINE_CHARACTERS = 2**24
BLOCK_CHARACTERS = 2**18
# Stands where bytes did not decode, so that the error can name the line.
UNDECODABLE = "\udcff"
codecs.register_error("uer.mark", lambda error: (UNDECODABLE, error.end))


def decode_blocks(binary: IO[bytes], encoding: str = "utf-8") -> Iterator[str]:
    try:
        text = io.TextIOWrapper(binary, encoding, errors="uer.mark", newline="")
    except LookupError:
        raise UerError(f"--encoding {encoding} is not an encoding that Python knows.") from None
    with text:
        yield from iter(functools.partial(text.read, BLOCK_CHARACTERS), "")


def split_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """Lines that end in LF whatever the file's line ends, without byte-order marks.

    A lone CR ends a line only in a file whose first block has no LF. Elsewhere it is text.
    """
    rest, count, end = "", 0, ""
    for block in blocks:
        end = end or ("\r" if "\r" in block[: BLOCK_CHARACTERS - 1] and "\n" not in block else "\n")
        lines = (rest + block).split(end)
        if len(lines[0]) > MAX_LINE_CHARACTERS:
            raise UerError(
                f"{name}, line {count + 1}: longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Break it into shorter lines."
            )
        rest = lines.pop()
        count += len(lines)
        yield from [line.rstrip("\r").removeprefix("\ufeff") + "\n" for line in lines]
    if rest:
        yield rest.removeprefix("\ufeff")


def is_undecodable(line: str, number: int) -> bool:
    # UTF-16 that is read as UTF-8 can decode without error, but is full of NULs.
    return UNDECODABLE in line or (number == 1 and "\0" in line)


def read_lines(path: str) -> Iterator[str]:
    """The lines of a UTF-8 file, without their ends."""
    if not Path(path).exists() or Path(path).is_dir():
        raise UerError(f"{path}: no such file. Check the path.")
    blocks = decode_blocks(open(path, "rb"))  # noqa: SIM115
    for number, line in enumerate(split_lines(blocks, path), 1):
        if is_undecodable(line, number):
            raise UerError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
        yield line.removesuffix("\n")
