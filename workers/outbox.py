"""Gets tasks' output and outcomes to Redis, in batches and through outages, and keeps RQ's view up to date."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from pitasks.broker import working
from pitasks.broker.requests import Request, batches
from pitasks.broker.rq_mirror import Mirror
from pitasks.broker.working import Assigned, Finished
from pitasks.records.errors import PitasksError
from pitasks.records.logs import Channel
from pitasks.workers.contact import RETRY_SECONDS, Contact
from pitasks.workers.task_log import TaskLog
from pitasks.workers.worker_log import log

# How far behind its task the log in Redis, and RQ's view, may be.
FLUSH_SECONDS = 0.05
# Each flush of a fast log adds half a MiB to Redis's append-only file.
_PIPED_FLUSH_SECONDS = 1.0
_OUTCOMES_AT_ONCE = 16


class Report(NamedTuple):
    finished: Finished
    log: TaskLog
    queue: str
    started_at: float
    # Set if another attempt should follow. It is called once this one's outcome is stored.
    before_retry: Callable[[], None] | None = None


class Outbox:
    def __init__(
        self, worker: str, contact: Contact, mirror: Mirror | None, on_settled: Callable[[list[Assigned]], None]
    ) -> None:
        """`on_settled` is called when outcomes are stored, with the tasks that refill their slots, or must wait."""
        self._worker, self._contact, self._mirror, self._on_settled = worker, contact, mirror, on_settled
        self._loop = asyncio.get_running_loop()
        self.unconfirmed: dict[str, Report] = {}
        self.ended_log_bytes = 0
        self._just_ended: list[str] = []
        # Running tasks' logs: all of them, those with new output, and the channels that await a reply.
        self._open: set[TaskLog] = set()
        self._unflushed: set[TaskLog] = set()
        self._flushing: set[tuple[TaskLog, Channel]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._piped_due_at = 0.0

    def resume(self) -> None:
        """On a new link, where no reply to an earlier request will come."""
        self._flushing.clear()
        self._send_outcomes(list(self.unconfirmed))
        self._unflushed |= self._open
        self._flush_all()

    def follow(self, output: TaskLog) -> None:
        """Sends it as it grows, until its task's outcome is added."""
        self._open.add(output)
        output.listeners.append(lambda _: self._flush_soon(output))

    def _flush_soon(self, *outputs: TaskLog) -> None:
        self._unflushed.update(outputs)
        self._timer = self._timer or self._loop.call_later(FLUSH_SECONDS, self._flush_all)

    def _flush_all(self) -> None:
        unflushed, self._unflushed, self._timer = self._unflushed, set(), None
        if are_piped_due := self._loop.time() >= self._piped_due_at:
            self._piped_due_at = self._loop.time() + _PIPED_FLUSH_SECONDS
        for output in unflushed:
            if output.is_piped and output in self._open and not are_piped_due:
                self._flush_soon(output)
            else:
                self.flush(output)
        self.flush_mirror()

    def flush_mirror(self) -> None:
        if self._mirror and self._contact.is_up and (batch := self._mirror.take_batch()):
            self._contact.send(batch)

    def flush(self, output: TaskLog) -> None:
        for channel, writer in output.writers.items() if output in self._open else ():
            writer.spill()
            if self._contact.is_up and writer.sent < writer.size and (output, channel) not in self._flushing:
                self._flushing.add((output, channel))
                self._contact.send(self._unsent(output, channel), partial(self._flushed, output, channel, writer.size))

    def _unsent(self, output: TaskLog, channel: Channel) -> Request[None]:
        writer = output.writers[channel]
        return working.append_log(
            self._worker, output.task_id, channel, writer.read, writer.sent, writer.size, output.attempt
        )

    def _flushed(self, output: TaskLog, channel: Channel, size: int, error: PitasksError | None) -> None:
        self._flushing.discard((output, channel))
        if not error:  # A full Redis refuses logs. The next output tries again.
            output.writers[channel].sent = size
        if output.size(channel) > size:
            self._flush_soon(output)

    def add(self, report: Report) -> None:
        self._open.discard(report.log)
        for writer in () if report.finished.log_in_result else report.log.writers.values():
            writer.spill()
            self.ended_log_bytes += writer.on_disk
        self.unconfirmed[report.finished.id] = report
        self._just_ended.append(report.finished.id)
        if not self._open:
            self._send_just_ended()
        elif len(self._just_ended) == 1:
            self._loop.call_soon(self._send_just_ended)  # Those that end in this turn of the loop go together.
        if not self._contact.is_up:
            self._on_settled([])

    def _send_just_ended(self) -> None:
        ids, self._just_ended = self._just_ended, []
        self._send_outcomes(ids)

    def _send_outcomes(self, ids: Iterable[str]) -> None:
        reports = [self.unconfirmed[task_id] for task_id in ids if task_id in self.unconfirmed]
        for batch in batches(reports if self._contact.is_up else [], _OUTCOMES_AT_ONCE):
            for report in batch:
                for channel, writer in () if report.finished.log_in_result else report.log.writers.items():
                    if writer.sent < writer.size:
                        self._contact.send(self._unsent(report.log, channel))
            outcomes = [report.finished for report in batch]
            finish = working.finish(worker=self._worker, link=self._contact.token, outcomes=outcomes)
            self._contact.send(finish, partial(self._stored, outcomes))

    def _stored(self, outcomes: list[Finished], reply: list[Assigned] | PitasksError) -> None:
        if isinstance(reply, PitasksError):
            return self._send_again(outcomes, reply)
        self._on_settled(reply)
        for finished in outcomes:
            report = self.unconfirmed.pop(finished.id, None)
            if report and report.before_retry:
                report.before_retry()
            elif report and self._mirror:
                is_completed = finished.reason == "completed"
                self._mirror.ended(finished.id, report.queue, report.started_at, is_completed=is_completed)
        self._flush_soon()

    def _send_again(self, outcomes: list[Finished], cause: Exception) -> None:
        """Each by itself, so that one which Redis refuses holds up no other."""
        if len(outcomes) == 1:
            log.error("the result of %s is kept, to be sent again: %s", outcomes[0].id, cause)
        for finished in outcomes:
            self._loop.call_later(RETRY_SECONDS if len(outcomes) == 1 else 0, self._send_outcomes, [finished.id])
