"""The scripts that move a session's messages. Each that takes a `caller` refuses one that was replaced."""

from collections.abc import Sequence
from typing import Literal

from pitasks.broker import keys
from pitasks.broker.requests import Request, Row, command, open_to, script
from pitasks.broker.sessions import Caller
from pitasks.broker.stored import DeliveryState, Progress, WaitMode
from pitasks.records.results import Intent

Answer = Literal["ok", "reserved", "gone"]
Receipt = Literal["waiting", "placed", "dismissed", "expired", "unplaced"]
# `waited`: placed by a wait's reply, which says nothing about a copy that the host was given before.
Fate = Literal["placed", "dismissed", "waited"]


class StoredMessage(Row):
    id: str
    envelope: bytes
    progress: Progress
    result: bytes | None


class Claimed(Row):
    messages: list[StoredMessage]
    # Lapsed reservations on the caller's machine, with their signatures. It can see whether their processes live.
    left_alone: list[tuple[str, bytes]]


class Registered(Row):
    reserved: list[str]
    # Tasks whose message the host already has.
    submitted: list[str]
    # Tasks whose message another process's reader has claimed, with its signature.
    being_read: list[tuple[str, bytes]]


@open_to("tasks", caller="own_caller", reader="token", signature="signature")
@script
def read_mail(*, caller: Caller, reader: str, count: int, again: bool, signature: bytes) -> Claimed | None:
    """Claims messages whose reader or wait has gone, then new ones. The next mail wakes `reader`.

    With `again`, what it already has is claimed afresh, and a receiver takes over from all receivers before it.
    None means that the caller may only look.
    """


@open_to("tasks", session="own_session", reader="token")
@script
def keep_mail(*, session: str, reader: str, entries: Sequence[str]) -> list[str]:
    """Puts back a reader's reservation, and returns those of the stream entries that are still its own."""


@open_to("tasks", caller="own_caller")
@script
def peek_mail(*, caller: Caller, start: str, count: int) -> list[StoredMessage]:
    """The messages from the stream entry `start` on. This claims nothing."""


@open_to("tasks", caller="own_caller", ids="message")
@script
def mark(
    *, caller: Caller, state: DeliveryState, why: str, drops: int, intent: Intent, ids: Sequence[str]
) -> list[Answer]:
    """Stores how far messages have got. One is `reserved` if a wait has taken it over."""


@open_to("tasks", caller="caller", ids="message")
@script
def ack(*, caller: Caller, fate: Fate, ids: Sequence[str]) -> int:
    """Ends messages, and makes their results' tasks terminal. Returns how many had not been ended before."""


@script
def resend(*, session: str, id: str) -> bool:
    """A person's decision to try a message again. The session's reader claims it as if it were new."""


@script
def send_mail(*, caller: Caller, to: str, id: str, envelope: bytes, profile: bytes | None) -> None:
    """Sends to an open session. Peer mail has a `profile`, which describes the sender if its session is new.

    It has one hop more than the mail that it follows from: the recipient's unanswered one, or else the last from
    anyone, so that a chain which goes round several sessions stops too.
    """


@open_to("tasks", caller="caller", token="token", signature="signature", waiter="this_task", ids="task")
@script
def wait(
    *,
    caller: Caller,
    token: str,
    wanted: WaitMode,
    pingable: bool,
    signature: bytes | None,
    waiter: str | None,
    ids: Sequence[str],
) -> Registered:
    """Has `token` woken with each task's result, now or when it ends.

    `waiter` is the task that the caller runs in. It gives up its slot for tasks that have yet to get one.
    """


@open_to("tasks", caller="caller", token="token", ids="message")
@script
def submit_by_wait(*, caller: Caller, token: str, ids: Sequence[str]) -> list[StoredMessage]:
    """A wait's reply is about to carry these messages, so they count as submitted.

    Returns all but those that are gone, or that the host already has by another way.
    """


def end_chain(session: str) -> Request[object]:
    return command(object, "HDEL", keys.SESSION + session, "chain")


def receipt(message_id: str) -> Request[Receipt | None]:
    return command(Receipt | None, "GET", keys.RECEIPT + message_id)


def progress_of_all(session: str) -> Request[dict[str, Progress]]:
    return command(dict[str, Progress], "HGETALL", keys.DELIVERY + session)
