"""A copy of what is in the broker, kept fresh by reading only what has changed."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from pitasks.broker import fleet, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.schedules import Schedule, list_schedules
from pitasks.broker.sessions import census, list_sessions
from pitasks.broker.stalls import SILENT_SECONDS
from pitasks.dashboard.rows import SessionRow, TaskRow, read_sessions, read_task_rows, task_row
from pitasks.records import limits
from pitasks.records.errors import BrokerError
from pitasks.records.results import Record

# However many tabs and scrapers ask, the broker is read no more often than this.
FRESH_SECONDS = 0.4
# A list can only be read whole, so a session with a huge one is read less often.
_ENTRIES_PER_SECOND = 5000
# How long, and how many, ended tasks and closed sessions stay in view after the broker stops listing them.
_MEMORY_MS = 3_600_000
_REMEMBERED = 2000
_QUEUE_HEAD = 20


class Watch:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.now = 0  # the broker's clock, in epoch milliseconds
        self.sessions: dict[str, SessionRow] = {}
        self.tasks: dict[str, TaskRow] = {}
        self.workers: list[fleet.WorkerInfo] = []
        self.silent_workers: set[str] = set()
        self.queues: list[fleet.QueueInfo] = []
        self.unserved: dict[str, str] = {}
        self.schedules: list[Schedule] = []
        self.blocked = self.launched = 0
        self.is_suspended = False
        self._marks: dict[str, tuple[int | None, bool]] = {}  # each session's revision, and whether it was away
        self._rests_until: dict[str, float] = {}
        self._closed_at: dict[str, int] = {}
        self._unlisted: set[str] = set()
        self._beats: dict[tuple[str, int], float] = {}
        self._lock = threading.Lock()
        self._fresh_until = 0.0
        self._failure: BrokerError | None = None

    @contextmanager
    def current(self) -> Iterator[Self]:
        """Brings the copy up to date, and holds it still. Raises what the broker did, if it is away."""
        with self._lock:
            if time.monotonic() >= self._fresh_until:
                try:
                    self.refresh()
                    self._failure = None
                except BrokerError as error:
                    self._failure = error
                self._fresh_until = time.monotonic() + FRESH_SECONDS
            if self._failure:
                raise self._failure.with_traceback(None)
            yield self

    def expire(self) -> None:
        """Makes the next look show what a button has just done."""
        with self._lock:
            self._fresh_until = 0.0
            self._rests_until.clear()

    def refresh(self) -> None:
        epoch = self.broker.epoch
        try:
            self._refresh_sessions()
            self._refresh_fleet()
            self._refresh_strays()
            self._forget_the_old()
        finally:
            if epoch != self.broker.epoch:  # It may come back with other data under the same revisions.
                self._marks.clear()
                self._beats.clear()

    def _refresh_sessions(self) -> None:
        self.now, found = census(self.broker)
        self.blocked, self.launched, self.is_suspended = found.blocked, found.launched, found.is_suspended
        marks = {one: (found.revisions.get(one), self.now - at > limits.AWAY_MS) for one, at in found.heard.items()}
        now = time.monotonic()
        self._rests_until = {session: until for session, until in self._rests_until.items() if until > now}
        changed = [one for one, mark in marks.items() if mark != self._marks.get(one) and one not in self._rests_until]
        closed = self.sessions.keys() - marks.keys() - self._closed_at.keys()
        if changed:
            self._read(changed)
            self._marks.update((session, marks[session]) for session in changed)
        if closed:
            self._close(list(closed))

    def _read(self, ids: list[str]) -> None:
        found = read_sessions(self.broker, list_sessions(self.broker, ids))
        news = [record for _, records in found for record in records if self._may_differ(record)]
        self.tasks.update((row.id, row) for row in read_task_rows(self.broker, news))
        for session, _ in found:
            self._replace(session)
            self._closed_at.pop(session.info.id, None)
            entries = session.info.listed + session.info.waiting
            if entries > _ENTRIES_PER_SECOND * FRESH_SECONDS:
                self._rests_until[session.info.id] = time.monotonic() + entries / _ENTRIES_PER_SECOND

    def _may_differ(self, record: Record) -> bool:
        row = self.tasks.get(record.id)
        return not (row and row.ended_at and row.owed == (record.status == "completing"))

    def _close(self, ids: list[str]) -> None:
        last_words = {info.id: info for info in list_sessions(self.broker, ids)}
        for session in ids:
            info = last_words.get(session, self.sessions[session].info)
            info.state = "closed"
            self._replace(SessionRow(info=info))
            self._closed_at[session] = self.now
            self._marks.pop(session, None)

    def _replace(self, session: SessionRow) -> None:
        before = self.sessions.get(session.info.id)
        self.sessions[session.info.id] = session
        self._unlisted -= session.kept
        for task_id in (before.kept - session.kept) & self.tasks.keys() if before else ():
            self._unlisted.add(task_id)
            self.tasks[task_id].owed = False

    def _refresh_fleet(self) -> None:
        self.workers, self.queues = fleet.list_workers(self.broker), fleet.list_queues(self.broker)
        self.schedules = list_schedules(self.broker)
        notices = {one.name: fleet.unserved_notice(self.broker, one.name) for one in self.queues if not one.workers}
        self.unserved = {queue: notice for queue, notice in notices.items() if notice}
        now = time.monotonic()
        self._beats = {(one.name, one.beat): self._beats.get((one.name, one.beat), now) for one in self.workers}
        self.silent_workers = {name for (name, _), since in self._beats.items() if now - since > SILENT_SECONDS}

    def _refresh_strays(self) -> None:
        """Tasks that no list speaks for: those that outlive their session, and those of a list that is resting."""
        queues, workers = [one.name for one in self.queues if one.queued], [one.name for one in self.workers]
        queued, held = fleet.queued_and_assigned(self.broker, queues, _QUEUE_HEAD, workers)
        running = {row.id for row in self.tasks.values() if row.state in ("running", "unreachable")}
        unended = {task_id for task_id in self._unlisted if not self.tasks[task_id].ended_at}
        ids = list((held ^ running) | unended | {task_id for task_id in queued if task_id not in self.tasks})
        for task_id, details in zip(ids, tasks.look(self.broker, ids), strict=True):
            if not details:
                self._forget(task_id)
                continue
            if task_id not in self.tasks:
                self._unlisted.add(task_id)
            self.tasks[task_id] = task_row(details.result, details.state)

    def _forget_the_old(self) -> None:
        ended = sorted((at, task_id) for task_id in self._unlisted if (at := self.tasks[task_id].ended_at))
        for index, (ended_at, task_id) in enumerate(ended):
            if index < len(ended) - _REMEMBERED or self.now - ended_at > _MEMORY_MS:
                self._forget(task_id)
        for session, closed_at in list(self._closed_at.items()):
            if self.now - closed_at > _MEMORY_MS or len(self._closed_at) > _REMEMBERED:
                del self._closed_at[session], self.sessions[session]

    def _forget(self, task_id: str) -> None:
        self.tasks.pop(task_id, None)
        self._unlisted.discard(task_id)
