"""Where waiting tasks stand in their queues, and what keeps each worker from starting them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pitasks.broker.connection import Broker
from pitasks.broker.requests import batches, each, open_to, script
from pitasks.records.limits import STEP_TASKS


class Obstacle(NamedTuple):
    worker: str
    # too-small: it could never fit the task. reserved: it keeps its room for another.
    kind: Literal["none", "too-small", "draining", "memory", "slots", "resource", "reserved"]
    resource: str


class Lane(NamedTuple):
    queue: str
    needs: str | None
    obstacles: list[Obstacle]


class Place(NamedTuple):
    """A task that is blocked has no `lane`. If it waits to be tried again, it has that attempt's number."""

    lane: Lane | None
    ahead: int
    attempt: int
    due_in_ms: int


class Places(NamedTuple):
    is_suspended: bool
    by_id: dict[str, Place]


@open_to("tasks", ids="task_or_nothing")
@script
def _places(*, ids: Sequence[str]) -> tuple[bool, list[Lane], list[tuple[int, int, int, int] | None]]:
    """Whether RQ is suspended, the tasks' lanes, and for each task that waits a `Place` with its lane's index."""


def places(broker: Broker, ids: Sequence[str]) -> Places:
    parts, by_id, is_suspended = list(batches(ids, STEP_TASKS)), {}, False
    for part, reply in zip(parts, broker.run(each(_places(ids=part) for part in parts)), strict=True):
        is_suspended, lanes, found = reply
        for task_id, place in zip(part, found, strict=True):
            if place:
                by_id[task_id] = Place(lanes[place[0]] if place[0] >= 0 else None, *place[1:])
    return Places(is_suspended, by_id)
