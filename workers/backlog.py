"""Output on its way from the event loop to a service's thread."""

import threading

from pitasks.broker.streams import Stream, StreamBroken
from pitasks.broker.streams.ledger import PIECE_BYTES

_LOOK_SECONDS = 0.5


class Backlog:
    """Each piece has a tag, which is its first byte on the stream."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._runs: list[list[bytes]] = []
        self._has_ended = False
        self.size = self._last_size = 0

    def add(self, tag: bytes, data: bytes) -> None:
        with self._changed:
            if not self._runs or self._runs[-1][0] != tag or self._last_size >= PIECE_BYTES:
                self._runs.append([tag])
                self._last_size = 0
            self._runs[-1].append(data)
            self._last_size += len(data)
            self.size += len(data)
            self._changed.notify()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify()

    def take(self, stream: Stream) -> list[bytes]:
        """Waits for some pieces, for as long as that stream lasts. There are none once it has ended."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._runs or self._has_ended, _LOOK_SECONDS):
                if stream.is_broken:
                    raise StreamBroken("its reader has gone")
            runs, self._runs, self.size = self._runs, [], 0
        return list(map(b"".join, runs))
