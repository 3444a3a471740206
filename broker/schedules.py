"""Schedules in the broker. What one launches, and how its next time is worked out, are opaque here."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.requests import command, each, open_to, script
from pitasks.broker.sessions import Caller
from pitasks.machine.identity import this_machine

# How long an occurrence waits for a worker that took it and may have died. Below the shortest interval.
PATIENCE_MS = 3000

Scope = Literal["session", "project", "dream"]


class SchedulePlan(Struct, kw_only=True, rename="camel"):
    """The part of a schedule that is fixed when it is made. Anyone may see it, so it holds no --env value."""

    id: str
    name: str
    scope: Scope
    when: str
    command: str | None = None
    agent: str | None = None
    prompt: str | None = None
    session: str
    queue: str
    cwd: str
    user: str
    host: str
    created_at: int


class Schedule(SchedulePlan, kw_only=True):
    """`paused` means that its session is closed, and may yet be resumed. `error` is why it last failed to launch."""

    next_at: int
    paused: bool = False
    last_task: str | None = None
    runs: int = 0
    skips: int = 0
    error: str | None = None


class NewSchedule(NamedTuple):
    plan: SchedulePlan
    launch: bytes
    first_at: int
    env_file: str
    machine: str = ""  # if only this machine's workers can launch it


class Occurrence(NamedTuple):
    plan: SchedulePlan
    launch: bytes
    due: int
    taken_at: int
    skip: bool


# The fields of a `Schedule`: its plan, paused, next_at, last_task, runs, skips and error.
_Listed = tuple[SchedulePlan, bool, int, str | None, int, int, str | None]


@script
def put_schedules(*, caller: Caller, scope: Scope, drafts: Sequence[NewSchedule]) -> None:
    """For the scope `project` they replace all of the project's earlier ones.

    One that is already there keeps its latest task, and its next occurrence unless its timing has changed.
    """


@script
def _remove_schedule(*, id: str, only_of: str | None) -> None:
    """With `only_of`, another user's is refused."""


@open_to("tasks", caller="own_caller")
@script
def _end_schedules(*, caller: Caller, quits: bool) -> None:
    """A session's own schedules go. A dream is shared, so it only leaves that, and makes it due if it `quits`."""


@script
def _list_schedules(*, sessions: Sequence[str]) -> list[_Listed]:
    """With no session named, all of them."""


@script
def _take_schedules(*, machine: str, patience: int) -> tuple[list[Occurrence], int | None]:
    """Returns each occurrence that is due, and the milliseconds until there may be another.

    Another worker gets the same one after `patience`, with the same verdict, unless `advance_schedule` came first.
    """


@script
def advance_schedule(*, id: str, due: int, next_due: int, task: str | None, problem: str | None) -> bool:
    """Records what became of the occurrence at `due`, once. False if the schedule has been removed."""


def as_new(draft: NewSchedule) -> Schedule:
    return Schedule(**asdict(draft.plan), next_at=draft.first_at)


def remove(broker: Broker, schedule_id: str, *, force: bool = False) -> None:
    broker.run(_remove_schedule(id=schedule_id, only_of=None if force else this_machine().user))


def end_session(broker: Broker, caller: Caller, reason: str = "quit") -> None:
    """Before the session is closed. Its schedules outlive "reload" and "resume", and only "quit" brings a dream."""
    if reason not in ("reload", "resume"):
        broker.run(_end_schedules(caller=caller, quits=reason == "quit"))


def list_schedules(broker: Broker, sessions: Sequence[str] = ()) -> list[Schedule]:
    """Those of the named sessions, or else of all, oldest first."""
    stored = broker.run(_list_schedules(sessions=list(dict.fromkeys(sessions))))
    found = [
        Schedule(**asdict(plan), paused=paused, next_at=due, last_task=last, runs=runs, skips=skips, error=error)
        for plan, paused, due, last, runs, skips, error in stored
    ]
    shown = {one.id: one for one in found if not (one.scope == "dream" and one.paused)}
    return sorted(shown.values(), key=lambda one: (one.created_at, one.name))


def any_active(broker: Broker) -> bool:
    return not all(paused for _, paused, *_ in broker.attempt(_list_schedules(sessions=[])))


def environment_files(broker: Broker) -> set[str]:
    """The hand-over files that schedules will use again."""
    ids = broker.run(command(list[str], "ZRANGE", keys.SCHEDULES, 0, -1))
    paths = broker.run(each(command(str | None, "HGET", keys.SCHEDULE + one, "envFile") for one in ids))
    return set(filter(None, paths))


def take_due(broker: Broker) -> tuple[list[Occurrence], float | None]:
    """What is due now, and the seconds until there may be more."""
    occurrences, pause_ms = broker.attempt(_take_schedules(machine=this_machine().id, patience=PATIENCE_MS))
    return occurrences, None if pause_ms is None else pause_ms / 1000
