"""Where a task's patch, commits and outputs wait for 7 days: in Redis if they fit, and otherwise on its worker's disk.

Each part is written to the disk first, outside the pool, so neither an outage nor the copy's next task can lose it.
"""

import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from pitasks.broker import shelf as in_redis
from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.shelf import Part as Part
from pitasks.broker.tasks import Details
from pitasks.machine import settings
from pitasks.machine.files import remove_path
from pitasks.machine.identity import this_machine
from pitasks.records import limits
from pitasks.records.errors import BadInput, Refused

_CHUNK = limits.SHELF_CHUNK
_WORDS: dict[Part, str] = {"patch": "patch", "commits": "commits", "manifest": "outputs", "outputs": "outputs"}


class Span(NamedTuple):
    """Some of a part, or all of it."""

    part: Part
    start: int = 0
    end: int = 1 << 62


def folder() -> Path:
    return settings.state_dir() / "workspaces" / "shelf"


def _path(task_id: str, part: Part) -> Path:
    return folder() / f"{task_id}.{part}"


@contextmanager
def writing(task_id: str, part: Part) -> Iterator[IO[bytes]]:
    """The part is there whole, or not at all."""
    draft = settings.private_dir("workspaces", "shelf") / f"{task_id}.{part}.draft"
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            if file.tell() > _CHUNK:  # A smaller one is about to go to Redis.
                os.fsync(file.fileno())
        draft.replace(_path(task_id, part))
    finally:
        draft.unlink(missing_ok=True)


def offer(broker: Broker, task_id: str, part: Part) -> bool:
    """Moves a part from this disk to Redis, if that has room."""
    size = _path(task_id, part).stat().st_size
    is_moved = in_redis.put(broker, task_id, part, size, from_disk(task_id, Span(part)))
    if is_moved:
        _path(task_id, part).unlink()
    return is_moved


def check_ended(details: Details, what: str) -> None:
    """Raises unless the task is one that may have left a patch and outputs."""
    result, task_id = details.result, details.result.id
    if not details.state.has_workspace:
        raise BadInput(f"task {task_id} has no {what}: it was launched without <<option:workspace>>")
    if details.state.map:
        raise BadInput(f"a map has no {what} of its own", f"name one of its items, such as {task_id}.1")
    if not result.outcome:
        raise Refused(f"task {task_id} is still {result.state}, so it has no {what} yet: pitasks wait {task_id}")


def read(broker: Broker, task_id: str, span: Span) -> Generator[bytes, None, None]:
    if (count := in_redis.count(broker, task_id, span.part)) is not None:
        numbers = range(span.start // _CHUNK, min(count, -(-span.end // _CHUNK)))
        for number, chunk in zip(numbers, in_redis.chunks(broker, task_id, span.part, numbers), strict=True):
            yield chunk[max(0, span.start - number * _CHUNK) : span.end - number * _CHUNK]
    elif _path(task_id, span.part).exists() and not _ended_elsewhere(broker, task_id):
        yield from from_disk(task_id, span)
    else:
        from pitasks.broker.streams import WorkerAway, open_stream  # Slow to import, and most parts are small.

        try:
            stream = open_stream(broker, task_id, "outputs", span)
        except WorkerAway as away:
            raise WorkerAway(f"{away.cause}, and its disk has the {_WORDS[span.part]}", away.fix) from None
        with stream:
            yield from stream


def _ended_elsewhere(broker: Broker, task_id: str) -> bool:
    """What this disk has is then an earlier attempt's."""
    [details] = tasks.look(broker, [task_id])
    return bool(details and details.state.attempt and details.state.attempt.machine != this_machine().id)


def from_disk(task_id: str, span: Span) -> Iterator[bytes]:
    try:
        file = _path(task_id, span.part).open("rb", buffering=0)
    except FileNotFoundError:
        raise Refused(f"the worker of task {task_id} does not have its {_WORDS[span.part]}, kept for 7 days") from None
    with file:
        at = file.seek(span.start)
        while at < span.end and (chunk := file.read(min(_CHUNK, span.end - at))):
            at += len(chunk)
            yield chunk


def drop_expired(among: Path, seconds: float = limits.RETENTION_SECONDS) -> None:
    for path in among.glob("*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > seconds:
                remove_path(path)
