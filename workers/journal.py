"""What a worker keeps on its own disk, so that neither its death nor Redis's loses an outcome or repeats a command."""

import asyncio
import contextlib
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from pitasks.broker.working import Finished
from pitasks.machine.files import write_atomically
from pitasks.machine.liveness import Process
from pitasks.records import limits

_COMPACT_AT_BYTES = 4 * limits.MIB
_LOADED_SECONDS = 5
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class Started(msgspec.Struct, tag="started"):
    # The mark of a task's attempt.
    id: str
    # None in the entry that is written just before the process starts.
    main: Process | None = None


Entry = Started | Finished
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Entry).decode


class Journal:
    """One JSON line per entry. Its worker holds a lock on `<name>.lock`, so a free lock means a dead worker."""

    def __init__(self, folder: Path, worker: str) -> None:
        self._path = folder / f"{worker}.jsonl"
        self._lock = os.open(self._path.with_suffix(".lock"), _APPEND, 0o600)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._file = os.open(self._path, _APPEND, 0o600)
        self._written = 0

    def add(self, entry: Entry) -> None:
        # On a full disk the outcome is still in memory, and on its way to Redis.
        with contextlib.suppress(OSError):
            self._written += os.write(self._file, b"\n" + _encode(entry))

    @property
    def is_long(self) -> bool:
        return self._written > _COMPACT_AT_BYTES

    def rewrite(self, entries: Iterable[Entry]) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self._path, b"\n".join(map(_encode, entries)), mode=0o600)
            old, self._file = self._file, os.open(self._path, _APPEND)
            os.close(old)
        self._written = 0

    def close(self, *, is_settled: bool) -> None:
        if is_settled:
            delete_journal(self._path)
        os.close(self._file)
        os.close(self._lock)


def delete_journal(path: Path) -> None:
    drafts = path.parent.glob(f".{path.name}.*")
    for file in (path, *drafts, path.with_suffix(".lock")):
        file.unlink(missing_ok=True)


def abandoned_journals(folder: Path) -> Iterator[tuple[Path, list[Entry]]]:
    """Those of dead workers. Each is locked while the caller has it."""
    for path in folder.glob("*.jsonl"):
        try:
            with path.with_suffix(".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lines = path.read_bytes().split(b"\n")
                yield path, list(readable(lines))
        except (BlockingIOError, FileNotFoundError):
            continue


def readable(lines: list[bytes]) -> Iterator[Entry]:
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # A line that was cut short.
            yield _decode(line)


class RanIds:
    """Every id that this machine has started for a broker, in a file per day.

    Redis can only roll back across a lost connection, so only a task from before the latest one needs looking up.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._day, self._file = -1, -1
        self._loaded: dict[int, set[bytes]] = {}

    def add(self, task_id: str) -> None:
        day = int(time.time() * 1000) // limits.DAY_MS
        if day != self._day:
            file = os.open(self._folder / str(day), _APPEND, 0o600)
            self.close()
            self._day, self._file = day, file
        os.write(self._file, f"\n{task_id}".encode())

    def has(self, task_id: str, created_at: int) -> bool:
        # The launch time is the server's, so a day's margin is left for this machine's clock.
        days = [int(name) for name in os.listdir(self._folder) if name.isdigit()]
        return any(task_id.encode() in self._ids(day) for day in days if day >= created_at // limits.DAY_MS - 1)

    def _ids(self, day: int) -> set[bytes]:
        if day not in self._loaded:
            self._loaded[day] = set((self._folder / str(day)).read_bytes().split())
            asyncio.get_running_loop().call_later(_LOADED_SECONDS, self.unload)
        return self._loaded[day]

    def unload(self) -> None:
        self._loaded.clear()

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._day, self._file = -1, -1
