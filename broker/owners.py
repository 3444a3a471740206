"""Finds the sessions whose owner has died."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.requests import command, open_to, script
from pitasks.broker.sessions import SERVER_TIME, close_session
from pitasks.machine.identity import this_machine
from pitasks.machine.liveness import Process, this_boot
from pitasks.records import limits

# An owner is heard from every 10 s. Any shorter, and one late heartbeat would look like a reboot.
_SILENCE_MS = 20_000
_decode = msgspec.json.Decoder(Process).decode

# What an owner from another boot is. over: this machine has rebooted. unsure: it is too soon to say.
# running: it has spoken during this boot, so it is on a copy of this machine. away: the same, but not lately.
Boot = Literal["over", "unsure", "running", "away"]


@open_to("workers", sessions="own_session")
@script
def _doubt_owners(*, boot: str, sessions: Sequence[str]) -> tuple[int, bool]:
    """Notes when a boot first came upon sessions whose owner is of another boot.

    Returns the milliseconds since any of them was heard from, and whether one has been since it was noted, which no
    owner could after a reboot.
    """


def close_dead_sessions(broker: Broker, *, only_away: bool = False) -> list[str]:
    """Closes this machine's sessions whose owner has died, and returns their ids.

    `only_away` skips those lately heard from, so that a thousand owners don't each check all the others.
    """
    owners = _owners(broker, only_away)
    boots = _judge_other_boots(broker, owners)
    dead = {
        owner
        for owner in set(owners.values())
        if boots.get((process := _decode(owner)).boot, "over") == "over" and process.is_proven_dead()
    }
    why = "the owner of its session died"
    return [
        session
        for session, owner in owners.items()
        if owner in dead and close_session(broker, session, why=why, force=True, owner=owner) is not None
    ]


def other_boots(broker: Broker) -> set[Boot]:
    """Of the sessions that have this machine's id, and were opened in another boot."""
    return set(_judge_other_boots(broker, _owners(broker, only_away=False)).values())


def _judge_other_boots(broker: Broker, owners: dict[str, bytes]) -> dict[str, Boot]:
    sessions: dict[str, list[str]] = {}
    for session, owner in owners.items():
        if (boot := _decode(owner).boot) and boot != this_boot():
            sessions.setdefault(boot, []).append(session)
    return {boot: _judge(broker, its_sessions) for boot, its_sessions in sessions.items()}


def _judge(broker: Broker, sessions: list[str]) -> Boot:
    silent_ms, has_spoken = broker.attempt(_doubt_owners(boot=this_boot(), sessions=sessions))
    if has_spoken:
        return "running" if silent_ms < _SILENCE_MS else "away"
    return "unsure" if silent_ms < _SILENCE_MS else "over"


def _owners(broker: Broker, only_away: bool) -> dict[str, bytes]:
    key = keys.OWNERS + this_machine().id
    if not only_away:
        return broker.attempt(command(dict[str, bytes], "HGETALL", key))
    lately = broker.attempt(SERVER_TIME) - limits.AWAY_MS
    away = broker.attempt(command(list[str], "ZRANGE", keys.SESSIONS, 0, lately, "BYSCORE"))
    owners = broker.attempt(command(list[bytes | None], "HMGET", key, *away)) if away else []
    return {session: owner for session, owner in zip(away, owners, strict=True) if owner}


def any_owners(broker: Broker) -> bool:
    """Whether a session has an owner on this machine."""
    return bool(broker.call("EXISTS", keys.OWNERS + this_machine().id))
