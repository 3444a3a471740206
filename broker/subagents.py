"""What the broker keeps for subagents beyond their tasks: pings, review states, and where conversations are saved."""

import threading

import msgspec

from pitasks.broker import keys, sessions, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.requests import Request, command, open_to, script
from pitasks.broker.reservations import Deadline, Reservation
from pitasks.machine.identity import new_token
from pitasks.records import limits

_CHILD = "child-"


class Resumable(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What a later run of a saved conversation keeps from this one."""

    agent: str
    session: str
    cwd: bytes
    runner: str
    provider: str | None = None
    model: str | None = None
    permissions: str | None = None
    max_cost: float | None = None
    sandbox: str | None = None
    network: bool | None = None


@open_to("workers", worker="worker", id="anything", progress="ending")
@script
def spend(*, worker: str, id: str, progress: bytes, cost: float | None) -> bool:
    """Records a subagent's usage so far, adds new cost to its ancestors and their sessions, and enforces --max-cost.

    `progress` is the JSON object that a result so far gains, and `cost` the task's own total.
    """


def child_session(task_id: str) -> str:
    """The session of a subagent's own tasks. It comes into being with the first of them."""
    return _CHILD + task_id


def close_child_session(task_id: str) -> Request[object]:
    return sessions.closing(child_session(task_id), f"its parent {task_id} ended")


def close_orphaned_sessions(broker: Broker) -> None:
    """Closes the sessions of subagents that ended with no worker to do it."""
    found = tasks.scan_members(broker, keys.SESSIONS, _CHILD + "a" + "[0-9a-f]" * 14)
    ids = [session.removeprefix(_CHILD) for session in found]
    for task_id, details in zip(ids, tasks.look(broker, ids), strict=True):
        if details and details.result.outcome:
            broker.run(close_child_session(task_id))


def review_state(broker: Broker, session: str) -> str:
    return broker.run(command(str | None, "GET", keys.REVIEW + session)) or "none"


def set_review_state(broker: Broker, session: str, state: str) -> None:
    broker.call("SET", keys.REVIEW + session, state, "PX", limits.RETENTION_MS)


def holder(broker: Broker, conversation: str) -> str | None:
    return broker.run(command(str | None, "GETEX", keys.HOLDER + conversation, "PX", limits.RETENTION_MS))


def take_conversation(conversation: str, queue: str, *, fresh: bool) -> Request[bytes | None]:
    """Answers with the queue of the machine that held it. Only a fresh start takes it from another."""
    options = ["PX", str(limits.RETENTION_MS), "GET", *["NX"] * (not fresh)]
    return command(bytes | None, "SET", keys.HOLDER + conversation, queue, *options)


def give_up_conversation(conversation: str) -> Request[object]:
    return command(object, "DEL", keys.HOLDER + conversation)


def set_resumable(broker: Broker, task_id: str, how: Resumable) -> None:
    broker.call("SET", keys.RESUMABLE + task_id, msgspec.msgpack.encode(how), "PX", limits.RETENTION_MS)


def resumable(broker: Broker, task_id: str) -> Resumable | None:
    stored = broker.run(command(bytes | None, "GET", keys.RESUMABLE + task_id))
    return msgspec.msgpack.decode(stored, type=Resumable) if stored else None


def ping(
    broker: Broker, session: str, task_id: str, envelope: bytes, timeout: float, cancelled: threading.Event | None
) -> str | None:
    """Sends a running task's ping to its session, and waits for the answer."""
    reservation, deadline = Reservation(broker, session), Deadline(timeout)
    answer = command(str | None, "HGET", keys.TASK + task_id, "answer")
    try:
        message = f"ping-{new_token()}"
        broker.run(tasks.emit(id=task_id, role="ping", message=message, envelope=envelope, asker=reservation.token))
        while (left := deadline.left()) and not (cancelled and cancelled.is_set()):
            heard = reservation.listen([answer], min(left, 0.25) if cancelled else left)
            if heard.words or any(heard.replies):
                break
    finally:
        reservation.release()
    return broker.run(answer)  # Read after letting go, so that an answer at the last moment isn't lost.
