"""Lets a long-running process see that pitasks has been installed anew under it."""

import os

from pitasks.records import version


class Installation:
    def __init__(self) -> None:
        self._first = _stamp()

    def was_replaced(self) -> bool:
        """False while the files are missing, half way through."""
        return _stamp() not in (None, self._first)


def _stamp() -> tuple[int, int] | None:
    """An installer writes every file again, even under the same version's number."""
    try:
        found = os.stat(version.__file__)
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
