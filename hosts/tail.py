"""Follows a log that a host appends to."""

import os
from collections.abc import Iterator


class Tail:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self._position = 0

    def new_lines(self) -> Iterator[bytes]:
        """The whole lines that were added since the last call. A file that has been rewritten is read again."""
        try:
            size = os.stat(self.path).st_size
            if size == self._position:
                return
            with open(self.path, "rb") as file:
                self._position = file.seek(self._position if size > self._position else 0)
                for line in file:
                    if line.endswith(b"\n"):
                        self._position += len(line)
                        yield line
        except OSError:  # Hosts make the file late, or never.
            return
