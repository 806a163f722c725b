"""Compressed files and archives."""

import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any

from fsspec.compression import compr
from fsspec.utils import infer_compression

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

DAMAGE = (
    OSError, EOFError, zlib.error, lzma.LZMAError, ZstdError, zipfile.BadZipFile, tarfile.TarError,
)  # fmt: skip
SHORT_FORMS = {".tgz": ".tar.gz", ".tbz2": ".tar.bz2", ".txz": ".tar.xz", ".zstd": ".zst"}


def form_of(name: str) -> tuple[str, str | None]:
    """The suffix of a file's content, and the compression around it: `.csv` and `gzip`."""
    path = PurePath(re.sub(r"\.\w+$", lambda end: SHORT_FORMS.get(end[0], end[0]), name.lower()))
    compression = None if path.suffix == ".zip" else infer_compression(path.name)
    return (path.with_suffix("") if compression else path).suffix, compression


def through_compression(name: str, binary: IO[bytes], mode: str = "rb") -> Any:
    return compr[form_of(name)[1]](binary, mode=mode)


def members(name: str, binary: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file of an archive with its name there, or else the file itself without a name."""
    suffix = form_of(name)[0]
    if suffix == ".zip":
        archive = zipfile.ZipFile(through_compression(name, binary))
        yield from ((n, archive.open(n)) for n in sorted(archive.namelist()) if n[-1] != "/")
    elif suffix == ".tar":
        # In stored order: each step back would decompress the archive again from its start.
        stream = through_compression(name, binary)
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name.removeprefix("./"), content
        # tarfile takes a damaged header for the end. This also has the checksum verified.
        while rest := stream.read(2**20):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("a header in the archive is damaged")
    else:
        yield "", binary
