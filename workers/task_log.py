"""All that a running task has printed, by channel."""

import time
from collections.abc import Callable

from pitasks.machine.logfile import LogWriter, log_prefix
from pitasks.records import limits
from pitasks.records.logs import TURN, Channel
from pitasks.records.text import excerpt


class TaskLog:
    lines_aside = 0
    is_piped = False  # Its reader has it by a stream, and not from Redis.
    # Unlike a listener, it is told the channel, and gets what is written aside too.
    tee: Callable[[Channel, bytes], None] | None = None

    def __init__(self, task_id: str, folder: str, *, split: bool, attempt: int = 1) -> None:
        self.task_id, self.attempt, self._folder = task_id, attempt, folder
        self.writers: dict[Channel, LogWriter] = {}
        self.listeners: list[Callable[[bytes], object]] = []
        self.active_at = 0.0
        # Both channels in order, for the result of a task that keeps them apart.
        self._merged = LogWriter(None) if split else None
        self._last_channel: Channel = "out"

    def write(self, data: bytes, channel: Channel = "out") -> None:
        if channel != self._last_channel:
            self._turn_to(channel)
        self._writer(channel).write(data)
        if self._merged:
            self._merged.write(data)
        self.note_activity()
        for listener in self.listeners:
            listener(data)
        if self.tee:
            self.tee(channel, data)

    def write_aside(self, data: bytes) -> None:
        """For what comes before the command, such as its set-up: it is in the log, but not in the result."""
        if self._last_channel != "err":
            self._turn_to("err")
        self._writer("err").write(data)
        self.lines_aside += data.count(b"\n")
        if self.tee:
            self.tee("err", data)
        for listener in self.listeners:
            listener(data)

    def _turn_to(self, channel: Channel) -> None:
        self._last_channel = channel
        self._writer("order").write(TURN.pack(self._writer("out").size, self._writer("err").size))

    def note_activity(self) -> None:
        self.active_at = time.monotonic()  # This clock stands still while the machine sleeps.

    def size(self, channel: Channel) -> int:
        return self.writers[channel].size if channel in self.writers else 0

    def excerpt(self) -> tuple[str, int]:
        """The output that a result shows, and how many bytes that leaves out."""
        shown = self._merged or self.writers.get("out")
        return excerpt(shown.read, shown.size, limits.OUTPUT_BYTES) if shown else ("", 0)

    def is_all_in(self, output: str) -> bool:
        """Whether a result's output can serve as the log, which then needs no copy on disk or in Redis."""
        out = self.writers.get("out")
        return out is not None and not ("err" in self.writers or out.on_disk) and out.buffer == output.encode()

    def _writer(self, channel: Channel) -> LogWriter:
        if channel not in self.writers:
            self.writers[channel] = LogWriter(log_prefix(self._folder, self.task_id, channel, self.attempt))
        return self.writers[channel]
