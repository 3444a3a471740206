"""Where waiting tasks stand in their queues, and why they wait."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from pitasks.broker import fleet
from pitasks.broker.connection import Broker
from pitasks.broker.requests import Row, batches, each, open_to, script
from pitasks.records.durations import format_duration
from pitasks.records.limits import STEP_TASKS
from pitasks.records.resources import describe_needs, format_amounts, parse_amounts

# The first that holds for any worker is the one to tell of, since that worker is the nearest to starting the task.
# reserved: it keeps its room for another task. too-small: it could never fit this one.
_Kind = Literal["none", "slots", "resource", "reserved", "memory", "draining", "too-small"]


class Standing(Struct, frozen=True, rename="camel"):
    """Why a task waits: in a word or two, and as a cause with its fix. A blocked task has no count of those `ahead`."""

    waits_for: str
    why: str
    ahead: int | None = None

    @property
    def is_held_up(self) -> bool:
        """False if it is about to start, or only pauses before a retry."""
        return self.waits_for != _ANY_MOMENT.waits_for and not self.waits_for.startswith("attempt ")

    @property
    def brief(self) -> str:
        return self.waits_for + (f", {self.ahead:,} ahead" if self.ahead is not None else "")

    def __str__(self) -> str:
        return (f"{self.ahead:,} ahead; " if self.ahead is not None else "") + self.why


class _Obstacle(Row):
    worker: str
    kind: _Kind
    resource: str


class _Lane(Row):
    queue: str
    needs: str | None
    obstacles: list[_Obstacle]


class _Place(Row):
    """A blocked task's `lane` is -1. If it waits to be tried again, it has that attempt's number."""

    lane: int
    ahead: int
    attempt: int
    due_in_ms: int


class _Cause(NamedTuple):
    waits_for: str
    why: str


_ANY_MOMENT = _Cause("its turn", "a worker should take it at any moment")
_SUSPENDED = _Cause("rq resume", "RQ is suspended; run `rq resume` on this broker")
_AFTER = Standing("--after", "a task that it is to start after has not finished")


@open_to("tasks", ids="task_or_nothing")
@script
def _places(*, ids: Sequence[str]) -> tuple[bool, list[_Lane], list[_Place | None]]:
    """Whether RQ is suspended, the tasks' lanes, and the place of each task that waits. It may leave the last out."""


def standings(broker: Broker, ids: Sequence[str], silent: Collection[str] = ()) -> dict[str, Standing]:
    """For those of the tasks that wait. `silent` names the workers that give no sign of life."""
    found: dict[str, Standing] = {}
    causes: dict[str, _Cause] = {}
    while ids:
        parts = list(batches(ids, STEP_TASKS))
        replies = broker.run(each(_places(ids=part) for part in parts))
        ids = [task_id for part, reply in zip(parts, replies, strict=True) for task_id in part[len(reply[2]) :]]
        for part, (is_suspended, lanes, places) in zip(parts, replies, strict=True):
            names = list(map(repr, lanes))
            for name, lane in zip(names, lanes, strict=True):
                if name not in causes:
                    causes[name] = _SUSPENDED if is_suspended else _cause(broker, lane, silent)
            for task_id, place in zip(part, places, strict=False):
                if place:
                    is_blocked = place.lane < 0
                    found[task_id] = (
                        _blocked(place) if is_blocked else Standing(*causes[names[place.lane]], place.ahead)
                    )
    return found


def _blocked(place: _Place) -> Standing:
    if not place.attempt:
        return _AFTER
    when = f"attempt {place.attempt} in {format_duration(-(-place.due_in_ms // 1000) or 1)}"
    return Standing(when, f"it failed, and pauses before attempt {place.attempt}")


def _cause(broker: Broker, lane: _Lane, silent: Collection[str]) -> _Cause:
    label = fleet.queue_label(lane.queue)
    has_no_taker = all(one.worker in silent or one.kind == "draining" for one in lane.obstacles)
    if has_no_taker and (why := fleet.why_added_machine_is_away(broker, lane.queue)):
        return _Cause("its machine", why)
    if not lane.obstacles:
        return _ANY_MOMENT if fleet.is_served(broker, lane.queue) else _Cause("a worker", no_worker(lane.queue))
    heard = [one for one in lane.obstacles if one.worker not in silent or one.kind in ("draining", "too-small")]
    nearest = min(heard or lane.obstacles, key=lambda one: get_args(_Kind).index(one.kind))
    if len(heard) < len(lane.obstacles) and (not heard or nearest.kind in ("draining", "too-small")):
        return _Cause("a worker", no_sign_of(next(one.worker for one in lane.obstacles if one not in heard)))
    match nearest.kind:
        case "none":
            return _ANY_MOMENT
        case "slots":
            return _Cause(
                "a slot", f"every slot of its queue ({label}) is taken; wait, stop a task, or start another worker"
            )
        case "resource":
            needs = describe_needs(lane.needs or "")
            why = f"it needs {needs}, and other tasks have the {nearest.resource}; wait, or stop one of them"
            return _Cause(nearest.resource, why)
        case "reserved":
            return _Cause(
                "a larger task", f"worker {nearest.worker} is keeping its room for a larger task that came first"
            )
        case "memory":
            return _Cause("free memory", f"worker {nearest.worker} is nearly out of memory; free some, or stop a task")
        case "draining":
            return _Cause("a worker", f"every worker of its queue ({label}) is draining; start another")
    return _Cause("a larger worker", too_large(broker, lane.queue, lane.needs) or "no worker has room for so much")


def no_worker(queue: str) -> str:
    return f"no worker serves its queue ({fleet.queue_label(queue)}); start one, and see `pitasks workers`"


def no_sign_of(worker: str) -> str:
    return f"worker {worker} gives no sign of life; check its machine, and see `pitasks doctor`"


def too_large(broker: Broker, queue: str, needs: str | None) -> str | None:
    """What to say of a task that none of its queue's workers could ever fit."""
    cause = needs and shortfall(needs, [one.has for one in fleet.list_workers(broker) if queue in one.queues])
    label = fleet.queue_label(queue)
    return cause and f"no worker of its queue ({label}) could ever fit it: {cause}; start one that has more, with --has"


def shortfall(needs: str, sizes: Sequence[Mapping[str, int]]) -> str | None:
    """Why workers that have these amounts could never fit a task. None if one could, or if there is none."""
    wanted = parse_amounts(needs, "needs")
    if not sizes or any(all(has.get(name, 0) >= amount for name, amount in wanted.items()) for has in sizes):
        return None
    most = {name: max(has.get(name, 0) for has in sizes) for name in wanted}
    if lacking := [name for name in wanted if most[name] < wanted[name]]:
        asked, had = (format_amounts({name: amounts[name] for name in lacking}) for amounts in (wanted, most))
        return f"it needs {asked}, and the most is {had}"
    return f"it needs {format_amounts(wanted)}, and none has all of that"
