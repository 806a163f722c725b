"""Notices damage to the mapped files that a run reads, without making the run wait for it."""

import contextlib
import ctypes
import os
import signal
import threading
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from uer.errors import RunError, UerError
from uer.storage.torch_files import Damaged, verify

ADVICE = "Put it back, and run the same command to continue from the last checkpoint."


@contextlib.contextmanager
def blaming_damage(paths: Sequence[Path]) -> Iterator[None]:
    """Damaged ids or offsets raise errors of any kind, so after one the files are verified."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, UerError):
            for path in paths:
                verify(path)
        raise


class Watch:
    """Verifies checksums in a thread, and notices a file that is overwritten in place.

    A file that is replaced by renaming is no fault, since its mapping keeps the old content.
    """

    def __init__(self, paths: Sequence[Path], verifies: bool) -> None:
        self._files = {path: open(path, "rb") for path in paths}  # noqa: SIM115
        self._stamps = {path: _stamp(file) for path, file in self._files.items()}
        self._checksums = {path: _checksums(file) for path, file in self._files.items()}
        self._verifiers, self._damage = list[threading.Thread](), list[Damaged]()
        for path in paths if verifies else ():
            self._start_verifying(path)

    def _start_verifying(self, path: Path) -> None:
        def run() -> None:
            try:
                verify(path)
            except Damaged as damage:
                self._damage.append(damage)

        self._verifiers.append(threading.Thread(target=run, daemon=True))
        self._verifiers[-1].start()

    def check(self, wait: bool = False) -> None:
        """With `wait`, it lets the verification finish."""
        for path, file in self._files.items():
            if (stamp := _stamp(file)) != self._stamps[path]:
                if _checksums(file) != self._checksums[path]:
                    raise RunError(f"{path} was overwritten during the run. {ADVICE}")
                self._stamps[path] = stamp
                self._start_verifying(path)  # It may only have been touched.
        for verifier in self._verifiers if wait else ():
            verifier.join()
        if self._damage:
            raise self._damage[0]

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, Exception) and not isinstance(error, UerError):
                self.check()
        finally:
            for file in self._files.values():
                file.close()


def _stamp(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _checksums(file: IO[bytes]) -> list[int]:
    with contextlib.suppress(zipfile.BadZipFile):
        return [part.CRC for part in zipfile.ZipFile(file).infolist()]
    return []


@contextlib.contextmanager
def explaining_bus_errors(paths: Sequence[Path]) -> Iterator[None]:
    """Reading a mapped file that has just shrunk kills the process. This gives it last words.

    The handler is set through libc, since one of Python's would never get its turn.
    """
    names = ", ".join(map(str, paths))
    message = f"uer: Bus error. Was {names} overwritten during the run? {ADVICE}\n".encode()

    def report(_: int) -> None:
        os.write(2, message)
        os._exit(RunError.exit_status)

    handler, set_handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(report), ctypes.CDLL(None).signal
    set_handler.argtypes, set_handler.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_void_p
    previous = set_handler(signal.SIGBUS, handler)
    try:
        yield
    finally:
        set_handler(signal.SIGBUS, previous)
