"""What a workspace task leaves, as far as Redis holds it: parts in numbered chunks, within one budget for all tasks.

Nothing is dropped to make room. A part that doesn't fit stays on its worker's disk: see workspaces/shelf.py.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.requests import command, commands, open_to, script
from pitasks.records import limits
from pitasks.records.errors import BrokerError, PitasksError

Part = Literal["patch", "commits", "manifest", "outputs"]
_CHUNK_SECONDS = 60


@open_to("workers", id="task", prefix="anything")
@script
def _book_shelf(*, id: str, prefix: str, bytes: int) -> bool:
    """Takes room for a part, in place of any that it had. A large part leaves some of the budget for small ones."""


@open_to("workers", id="task", prefix="anything")
@script
def _close_shelf(*, id: str, prefix: str, count: int) -> bool:
    """Makes a part readable if it has all its chunks. Otherwise deletes them, and gives its room back."""


@open_to("tasks", id="task")
@script
def mark_applied(*, id: str) -> None:
    """Its patch has reached a working tree or a branch."""


def put(broker: Broker, task_id: str, part: Part, size: int, chunks: Iterable[bytes]) -> bool:
    """False if there is no room. Each chunk but the last has `limits.SHELF_CHUNK` bytes."""
    key, prefix = keys.PATCH + task_id, _prefix(part)
    if not broker.run(_book_shelf(id=task_id, prefix=prefix, bytes=size)):
        return False
    closing = _close_shelf(id=task_id, prefix=prefix, count=-(-size // limits.SHELF_CHUNK))
    try:
        for number, chunk in enumerate(chunks):
            writing = ("HSET", key, f"{prefix}{number}", chunk), ("PEXPIRE", key, limits.RETENTION_MS)
            broker.run(commands(object, *writing), timeout=_CHUNK_SECONDS)
    except BaseException:
        with suppress(PitasksError):
            broker.attempt(closing)
        raise
    # A restart can lose writes that Redis acknowledged, and the sender is about to drop its own copy.
    if not broker.run(closing):
        raise BrokerError("Redis lost part of a workspace's data while it was being sent; try again")
    return True


def count(broker: Broker, task_id: str, part: Part) -> int | None:
    """Of its chunks. None if Redis doesn't have the part."""
    return broker.run(command(int | None, "HGET", keys.PATCH + task_id, f"{_prefix(part)}count"))


def chunks(broker: Broker, task_id: str, part: Part, numbers: Sequence[int]) -> Iterator[bytes]:
    for number in numbers:
        reading = command(bytes | None, "HGET", keys.PATCH + task_id, f"{_prefix(part)}{number}")
        if (chunk := broker.run(reading, timeout=_CHUNK_SECONDS)) is None:
            raise PitasksError(f"what task {task_id} left has expired from Redis, which keeps it for 7 days")
        yield chunk


def _prefix(part: Part) -> str:
    """Format 1 had only the patch."""
    return "" if part == "patch" else f"{part}:"
