"""Sessions in the broker: opening, closing and listing them."""

import contextlib
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import msgspec
from msgspec import Struct

from pitasks.broker import keys
from pitasks.broker.backlog import catch_up
from pitasks.broker.connection import Broker
from pitasks.broker.requests import Request, Row, command, commands, each, open_to, pair, script
from pitasks.machine.identity import new_token, this_machine
from pitasks.machine.liveness import Process
from pitasks.records import limits
from pitasks.records.errors import BadInput

_OPEN_SESSIONS = command(list[str], "ZRANGE", keys.SESSIONS, 0, -1)
SERVER_TIME = command(tuple[int, int], "TIME").then(lambda clock: clock[0] * 1000 + clock[1] // 1000)


class Caller(NamedTuple):
    """On whose behalf a script runs. An empty incarnation means whichever is current."""

    session: str
    incarnation: str = ""
    role: Literal["owner", "guest"] = "guest"


class Profile(Struct, kw_only=True, omit_defaults=True):
    """What a session says about itself."""

    user: str
    host: str
    cwd: str = ""
    name: str | None = None
    program: str | None = None
    parent: str | None = None
    peers: bool = True

    @classmethod
    def here(cls, name: str | None, program: str | None, parent: str | None, peers: bool) -> Self:
        user, host, cwd = this_machine().user, this_machine().host, ""
        with contextlib.suppress(FileNotFoundError):
            cwd = os.getcwdb().decode(errors="replace")
        return cls(user=user, host=host, cwd=cwd, name=name, program=program, parent=parent, peers=peers)


class SessionInfo(Profile, kw_only=True, rename="camel", omit_defaults=False):
    id: str
    state: Literal["open", "away", "ownerless", "closing", "closed"]
    incarnation: str
    pid: int | None
    cost: float | None
    opened_at: int
    seen_at: int | None
    listed: int
    waiting: int


class Opened(Row):
    incarnation: str
    # The tasks that the last incarnation left unheard, with spaces between.
    left: str
    is_behind: bool


class _Stored(Row):
    incarnation: str | None
    state: Literal["open", "closing", "closed"] | None
    owner: Process | None
    info: Profile | None
    cost: float | None
    opened_at: int


class Census(Row):
    """What moves whenever anything does. `heard` has when each open session was last heard from."""

    revisions: dict[str, int]
    heard: dict[str, float]
    blocked: int
    launched: int
    is_suspended: bool


@open_to("tasks", id="new_session", machine="machine")
@script
def _open_session(
    *,
    id: str,
    incarnation: str,
    mode: Literal["new", "keep", "attach"],
    owner: Process,
    machine: str,
    profile: Profile,
    only_of: str | None,
) -> Opened | None:
    """Makes the caller a session's owner. With `only_of`, another user's session is refused.

    `new` always starts an incarnation, `keep` stays in the current one if the same process owns it, and `attach`
    stays in the named one or fails. None means that the last one has many tasks to leave: catch up, and ask again.
    """


@open_to("tasks", id="own_session")
@script
def _close_session(
    *, id: str, incarnation: str | None, owner: bytes | None, only_of: str | None, why: str
) -> tuple[str, bool] | None:
    """With `owner`, only if that process still owns it. Returns the incarnation, and whether a backlog is left."""


@open_to("tasks", owners="own_caller")
@script
def touch(*, owners: Sequence[Caller]) -> None:
    """Notes that owners are still there."""


@script
def _sweep(*, session_id: str, age: int) -> bool:
    """Applies retention to one session, as of `age` milliseconds. Returns whether there is more to do.

    It closes the session if its owner has been away that long, expires an ownerless one's mail, and forgets tasks
    that have expired.
    """


def check_session_id(session: str) -> str:
    if not (0 < len(session) <= 200 and session.isprintable()):
        raise BadInput(f"bad session id {session[:40]!r}: use 1 to 200 printable characters")
    return session


def open_session(
    broker: Broker, session: str, profile: Profile, pid: int, *, keep: bool, incarnation: str | None, force: bool
) -> tuple[Caller, list[str]]:
    """Takes ownership. Also returns the tasks whose results the last incarnation never got."""
    request = _open_session(
        id=session,
        incarnation=incarnation or new_token(),
        mode="attach" if incarnation else "keep" if keep else "new",
        owner=Process.of(pid),
        machine=this_machine().id,
        profile=profile,
        only_of=None if force else profile.user,
    )
    while not (opened := broker.run(request)):
        catch_up(broker)
    if opened.is_behind:
        catch_up(broker)
    return Caller(session, opened.incarnation, "owner"), opened.left.split()


def closing(session: str, why: str) -> Request[object]:
    """For a worker, which leaves any backlog to its claims."""
    return _close_session(id=session, incarnation=None, owner=None, only_of=None, why=why)


def close_session(
    broker: Broker,
    session: str,
    *,
    incarnation: str = "",
    why: str = "its session was closed",
    force: bool = False,
    owner: bytes = b"",
    catches_up: bool = True,
) -> str | None:
    """Returns the incarnation that this ends, or None if the session was not open.

    From the first step on, none of its tasks can start, and a worker finishes the job if this process does not.
    """
    only_of = None if force else this_machine().user
    closed = broker.run(_close_session(id=session, incarnation=incarnation, owner=owner, only_of=only_of, why=why))
    ended, is_behind = closed or (None, False)
    if is_behind and catches_up:
        catch_up(broker)
    return ended


def sweep_sessions(broker: Broker, age_ms: int = limits.RETENTION_MS) -> None:
    for session in broker.run(_OPEN_SESSIONS):
        while broker.run(_sweep(session_id=session, age=age_ms)):
            pass
    catch_up(broker)


def census(broker: Broker) -> tuple[int, Census]:
    """With the server's time."""
    asked = commands(
        Census,
        ("HGETALL", keys.REVISIONS),
        ("ZRANGE", keys.SESSIONS, 0, -1, "WITHSCORES"),
        ("SCARD", keys.BLOCKED),
        ("GET", keys.SEQUENCE),
        ("EXISTS", keys.RQ_SUSPENDED),
    )
    return broker.run(pair(SERVER_TIME, asked))


def list_sessions(broker: Broker, ids: list[str] | None = None) -> list[SessionInfo]:
    """The named sessions, or all that are not closed."""
    ids = broker.run(_OPEN_SESSIONS) if ids is None else ids
    asked = (
        commands(
            tuple[_Stored, float, int, int],
            ("HMGET", keys.SESSION + session, "incarnation", "state", "owner", "info", "cost", "openedAt"),
            ("ZSCORE", keys.SESSIONS, session),
            ("HLEN", keys.LIVE + session),
            ("HLEN", keys.DELIVERY + session),
        )
        for session in ids
    )
    now, replies = broker.run(pair(SERVER_TIME, each(asked)))
    return [
        SessionInfo(
            id=session,
            state=_presence(stored.owner, now - seen) if stored.state == "open" else stored.state,
            incarnation=stored.incarnation or "",
            pid=stored.owner.pid if stored.owner else None,
            cost=None if stored.cost is None else round(stored.cost, 10),
            opened_at=stored.opened_at,
            seen_at=int(seen) or None,
            listed=listed,
            waiting=waiting,
            **msgspec.structs.asdict(stored.info),
        )
        for session, (stored, seen, listed, waiting) in zip(ids, replies, strict=True)
        if stored.state and stored.info
    ]


def _presence(owner: Process | None, silent_ms: float) -> Literal["open", "away", "ownerless"]:
    return "ownerless" if not owner else "away" if silent_ms > limits.AWAY_MS else "open"
