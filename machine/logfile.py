"""A task's raw log on a worker's disk.

It is a row of append-only segments, `<prefix>.<n>`. Past the limit the middle ones are deleted, so both ends
stay, and a reader in another process never sees bytes change under it.
"""

import contextlib
import errno
import os
from collections.abc import Iterator

from pitasks.records import limits
from pitasks.records.logs import Channel, Piece, clip

_SEGMENT = 8 * limits.MIB
_SEGMENTS_PER_END = limits.DISK_LOG_BYTES // _SEGMENT // 2
_BUFFER = 64 * limits.KIB
_READ = 256 * limits.KIB
# Logs leave this much of their disk free, or half of a small one: Redis may be on it, and can't work without room.
_LEFT_FREE = 128 * limits.MIB


def log_prefix(folder: str, task_id: str, channel: Channel, attempt: int = 1) -> str:
    return f"{folder}/{task_id}.{channel}" if attempt == 1 else f"{folder}/{task_id}.{attempt}.{channel}"


def log_budget(folder: str | os.PathLike[str]) -> int:
    """How much ended tasks' logs may take, so that on a small disk there is still room for the next one's."""
    disk = os.statvfs(folder)
    return min(limits.DISK_LOG_BUDGET, disk.f_blocks * disk.f_frsize // 4 or limits.DISK_LOG_BUDGET)


def read_log(prefix: str, start: int, end: int) -> Iterator[Piece]:
    """What the disk still has of the bytes from `start` up to `end`."""
    for number in range(start // _SEGMENT, (end - 1) // _SEGMENT + 1):
        base = number * _SEGMENT
        offset = max(start, base)
        try:
            segment = open(f"{prefix}.{number}", "rb", buffering=0)  # noqa: SIM115
        except OSError:
            continue
        with segment:
            while data := os.pread(segment.fileno(), min(_READ, end - offset), offset - base):
                yield offset, data
                offset += len(data)


def sizes_on_disk(folder: str) -> dict[str, int]:
    """How much was written to each log in a folder, by prefix."""
    sizes: dict[str, int] = {}
    for entry in os.scandir(folder):
        prefix, _, number = entry.path.rpartition(".")
        with contextlib.suppress(OSError, ValueError):
            sizes[prefix] = max(sizes.get(prefix, 0), int(number) * _SEGMENT + entry.stat().st_size)
    return sizes


class LogWriter:
    """Buffers until `spill`, so a quick task with little output never touches the disk.

    If the disk fails or is nearly full, or with no `prefix`, both ends stay in memory and the middle becomes a gap.
    """

    __slots__ = ("_first_unwritten", "_has_disk", "buffer", "on_disk", "prefix", "sent", "size")

    def __init__(self, prefix: str | None) -> None:
        self.prefix = prefix or ""
        self.size = 0
        self.on_disk = 0
        # How much of it Redis has confirmed.
        self.sent = 0
        self.buffer = b""
        self._first_unwritten = b""
        self._has_disk = prefix is not None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.buffer += data
        if len(self.buffer) >= _BUFFER:
            self.spill()

    def spill(self) -> None:
        try:
            while self.buffer and self._has_disk:
                self._write_to_segment()
        except OSError:
            self._has_disk = False
        if len(self.buffer) >= 2 * _BUFFER and not self._first_unwritten:
            self._first_unwritten, self.buffer = self.buffer[:_BUFFER], self.buffer[_BUFFER:]
        if self._first_unwritten:
            self.buffer = self.buffer[-_BUFFER:]

    def _write_to_segment(self) -> None:
        number, used = divmod(self.on_disk, _SEGMENT)
        if not used and number >= 2 * _SEGMENTS_PER_END:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.prefix}.{number - _SEGMENTS_PER_END}")
        descriptor = os.open(f"{self.prefix}.{number}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            disk = os.fstatvfs(descriptor)
            left_free = _LEFT_FREE if number else _LEFT_FREE // 4  # Long logs give way first.
            if disk.f_bavail < min(left_free // (disk.f_frsize or 1), disk.f_blocks // 2):
                raise OSError(errno.ENOSPC, "too little room is left")
            written = os.write(descriptor, self.buffer[: _SEGMENT - used])
        finally:
            os.close(descriptor)
        self.on_disk += written
        self.buffer = self.buffer[written:]

    def read(self, start: int, end: int) -> Iterator[Piece]:
        if start < self.on_disk:
            yield from read_log(self.prefix, start, min(end, self.on_disk))
        in_memory = [(self.on_disk, self._first_unwritten), (self.size - len(self.buffer), self.buffer)]
        yield from clip(in_memory, start, end)
