"""This machine's tasks while their broker is away: what its workers' files say of them, and how to stop one."""

import contextlib
import os
import time
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from pitasks.broker.stored import Stop
from pitasks.broker.working import Finished
from pitasks.machine import settings
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.machine.logfile import log_prefix, sizes_on_disk
from pitasks.records import limits
from pitasks.records.attempts import run_id
from pitasks.records.errors import UnknownTask
from pitasks.records.logs import Channel
from pitasks.records.lookup import only_match
from pitasks.records.results import Ending
from pitasks.records.states import KILL_LABEL
from pitasks.tasks.logs import Chunk, chunks_on_disk
from pitasks.workers.journal import Started, readable

_LOOK_SECONDS = 0.2


class LocalTask(NamedTuple):
    """One attempt. `folder` has the files of this machine's workers for its broker."""

    id: str
    attempt: int
    folder: Path

    @property
    def outcome(self) -> Finished | None:
        """If it has ended lately."""
        ended = (entry for entry in _entries(self.folder) if isinstance(entry, Finished))
        return next((entry for entry in ended if (entry.id, entry.number) == (self.id, self.attempt)), None)

    @property
    def is_running(self) -> bool:
        mark = run_id(self.id, self.attempt)
        return any(isinstance(one, Started) and one.id == mark for one in _entries(self.folder)) and not self.outcome

    def chunks(self, *, follow: bool) -> Iterator[Chunk]:
        read: dict[Channel, int] = {"out": 0, "err": 0, "order": 0}
        logs = str(self.folder / "logs")
        while True:
            goes_on, sizes = follow and self.is_running, sizes_on_disk(logs)
            prefixes = {channel: log_prefix(logs, self.id, channel, self.attempt) for channel in read}
            yield from chunks_on_disk(prefixes, sizes, read)
            if not goes_on:
                break
            time.sleep(_LOOK_SECONDS)
        if (outcome := self.outcome) and outcome.log_in_result:
            yield Chunk("out", msgspec.json.decode(outcome.ending, type=Ending).output.encode()[read["out"] :])

    def ask_to_stop(self, origin: str) -> None:
        (self.folder / "stops").mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.folder / "stops" / self.id, origin.encode(), mode=0o600)


def find(typed: str) -> LocalTask | None:
    """By an id or its start, since only the broker knows names. It is the latest attempt that ran here."""
    known: dict[str, tuple[Path, set[str]]] = {}
    for folder in (settings.state_dir() / "workers").glob("*/"):
        marks = {entry.id for entry in _entries(folder)}
        logged = {path.name.partition(".")[0] for path in folder.glob("logs/*")}
        known |= {task_id: (folder, marks) for task_id in marks | logged if typed and task_id.startswith(typed)}
    if not known:
        return None
    task_id = only_match(typed, "task", [(one, None) for one in sorted(known)], UnknownTask(typed))
    folder, marks = known[task_id]
    attempts = (number for number in range(limits.RETRIES + 1, 1, -1) if run_id(task_id, number) in marks)
    return LocalTask(task_id, next(attempts, 1), folder)


def take_stops(folder: Path, running: Container[str]) -> Iterator[tuple[str, Stop]]:
    """For a worker: the requests that are for its own tasks."""
    with contextlib.suppress(OSError):
        for path in (folder / name for name in os.listdir(folder) if name in running):
            said = path.read_text()
            path.unlink()
            yield path.name, Stop("killed", next((origin for origin in KILL_LABEL if origin == said), "user"))


def _entries(folder: Path) -> Iterator[Started | Finished]:
    for journal in folder.glob("journals/*.jsonl"):
        yield from readable(read_or_empty(journal).split(b"\n"))
