"""Tasks, messages and sessions as the dashboard keeps them, and how each is read from the broker."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from pitasks.broker import mail, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.fleet import queue_label
from pitasks.broker.requests import batches, each
from pitasks.broker.sessions import Caller, SessionInfo
from pitasks.broker.stored import Progress, TaskState
from pitasks.records import limits
from pitasks.records.results import Kind, Record
from pitasks.records.text import one_line
from pitasks.relay.messages import decode_message
from pitasks.relay.readers import pending_count

# A list has no cap on queued or completing tasks. Past these they are only counted.
_QUEUED_KEPT = 100
_ENDED_KEPT = 3 * limits.LISTED_PER_KIND
_MESSAGES_OPENED = 10


class TaskRow(Struct, kw_only=True, rename="camel", omit_defaults=True):
    id: str
    name: str
    kind: Kind
    agent: str | None = None
    state: str
    session: str
    parent: str | None = None
    queue: str
    worker: str | None = None
    host: str | None = None
    created_at: int
    started_at: int | None = None
    ended_at: int | None = None
    cost: float | None = None
    persistent: bool = False
    blocked: bool = False
    owed: bool = False

    @property
    def last_moved_at(self) -> int:
        return self.ended_at or self.started_at or self.created_at


class SessionRow(Struct, kw_only=True):
    info: SessionInfo
    pending: int = 0
    states: Counter[str] = msgspec.field(default_factory=Counter)
    kept: frozenset[str] = frozenset()
    queued_not_kept: int = 0
    messages: dict[str, Progress] = {}  # by id: all but those that merely wait for a reader
    message_states: Counter[str] = msgspec.field(default_factory=Counter)


# A session, with the records that are kept of its list.
Listing = tuple[SessionRow, list[Record]]


def task_row(record: Record, state: TaskState) -> TaskRow:
    return TaskRow(
        id=record.id,
        name=one_line(record.name, 200),
        kind=record.kind,
        agent=record.agent,
        state=record.state,
        session=state.session,
        parent=state.parent,
        queue=queue_label(state.queue),
        worker=state.worker,
        host=record.host,
        created_at=record.created_at or 0,
        started_at=record.started_at,
        ended_at=record.ended_at,
        cost=state.tree_cost,
        persistent=record.persistent,
        blocked=state.phase == "blocked",
        owed=record.status == "completing" and not state.unlisted,
    )


def read_task_rows(broker: Broker, records: Sequence[Record]) -> list[TaskRow]:
    """A record that some other program wrote has no state, and so no row."""
    rows = []
    for batch in batches(records, 2000):
        states = tasks.states(broker, [record.id for record in batch])
        rows += [task_row(record, state) for record, state in zip(batch, states, strict=True) if state]
    return rows


def read_sessions(broker: Broker, infos: Sequence[SessionInfo]) -> list[Listing]:
    found: list[Listing] = []
    for batch in batches(infos, 25):
        lists = tasks.lists_of(broker, [info.id for info in batch])
        found += map(_session, batch, lists, _read_messages(broker, batch))
    return found


def _read_messages(broker: Broker, infos: Sequence[SessionInfo]) -> list[dict[str, Progress]]:
    # Only opening a message shows that it can't be read. Such ones are never acknowledged, so they end up oldest.
    oldest = broker.run(each(mail.peek_mail(caller=Caller(one.id), start="-", count=_MESSAGES_OPENED) for one in infos))
    everything = broker.run(each(mail.progress_of_all(info.id) for info in infos))
    for entries, progress in zip(oldest, everything, strict=True):
        for one in map(decode_message, entries):
            if one.state == "undecodable" and one.id in progress:
                progress[one.id].state, progress[one.id].why = one.state, one.why
    return everything


def _session(info: SessionInfo, records: list[Record], messages: dict[str, Progress]) -> Listing:
    queued = [record for record in records if record.state == "queued"]
    ended = sorted((record for record in records if record.outcome), key=lambda record: record.ended_at or 0)
    kept = (
        [record for record in records if record.state in ("running", "unreachable")]
        + queued[:_QUEUED_KEPT]
        + ended[-_ENDED_KEPT:]
    )
    session = SessionRow(
        info=info,
        pending=pending_count(lambda: records),
        states=Counter(record.state for record in records),
        kept=frozenset(record.id for record in kept),
        queued_not_kept=len(queued[_QUEUED_KEPT:]),
        messages={id: message for id, message in messages.items() if message.state != "waiting"},
        message_states=Counter(message.state for message in messages.values()),
    )
    return session, kept
