"""The errors that reach users as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class UerError(Exception):
    """A mistake in settings or input. The message names the cause and the fix."""

    exit_status = 2


class RunError(UerError):
    """A fault outside the user's settings, such as a full disk or a dead process."""

    exit_status = 1


class Interrupted(UerError):
    """A signal stopped a run, which the same command continues."""

    exit_status = 75  # EX_TEMPFAIL


def suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""
