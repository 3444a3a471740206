"""Back-pressure for a task whose launcher reads all of its output, as `run --wait` does.

A short output needs none, since the log holds it. At `PIPED_AFTER_BYTES` the task is held until its reader has opened a
stream, and from then on whenever that falls behind. A reader that has gone holds nothing.
"""

import asyncio

from pitasks.broker.streams import has_reader
from pitasks.records import limits
from pitasks.records.errors import PitasksError, Refused
from pitasks.records.logs import PIPE_TAGS, Channel
from pitasks.workers.backlog import Backlog
from pitasks.workers.run_context import RunContext

_MOST_BEHIND_BYTES = limits.MIB
_TICK_SECONDS = 0.1
_TICKS_PER_LOOK = 20


PIPES: dict[RunContext, "Pipe"] = {}


class Pipe:
    """All of its methods are for the event loop."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._backlog: Backlog | None = None
        self._awaits_reader = True
        self._tick: asyncio.TimerHandle | None = None

    def on_output(self, channel: Channel, data: bytes) -> None:
        log = self._run.log
        if self._backlog:
            self._backlog.add(PIPE_TAGS[channel], data)
            if self._backlog.size >= _MOST_BEHIND_BYTES:
                self._hold()
        elif self._awaits_reader and log.size("out") + log.size("err") >= limits.PIPED_AFTER_BYTES:
            self._hold()
            self._run.worker.outbox.flush(log)  # That is how its reader learns that it is time.

    def attach(self) -> tuple[Backlog, list[int]]:
        """Returns what is written from now on, and where that starts: the attempt, and its logs' sizes."""
        run = self._run
        if run not in PIPES or self._backlog:
            raise Refused(f"task {run.id} has {'another reader' if self._backlog else 'ended'}")
        self._backlog, self._awaits_reader = Backlog(), False
        run.child.widen_pipes()
        run.log.is_piped = True
        run.worker.outbox.flush(run.log)
        self.let_flow()
        return self._backlog, [run.attempt, run.log.size("out"), run.log.size("err"), run.log.size("order")]

    def detach(self) -> None:
        if self._backlog:
            self._backlog.end()
        self._backlog, self._awaits_reader, self._run.log.is_piped = None, False, False
        self.let_flow()

    def let_flow(self) -> None:
        if self._tick:
            self._tick.cancel()
            self._tick = None
            self._run.child.resume_output()

    def _hold(self) -> None:
        self._run.child.pause_output()
        if not self._tick:
            self._while_held(1)

    def _while_held(self, ticks: int) -> None:
        """Waiting for a reader is not being idle."""
        run = self._run
        self._tick = run.worker.loop.call_later(_TICK_SECONDS, self._while_held, ticks + 1)
        run.log.note_activity()
        if run.helpers:
            run.helpers.start_afresh()
        if self._awaits_reader and not ticks % _TICKS_PER_LOOK:
            run.worker.contact.send(has_reader(id=run.id), self._on_look)
            if ticks * _TICK_SECONDS > limits.STREAM_PATIENCE_SECONDS and not run.worker.contact.is_up:
                self.detach()

    def _on_look(self, has_one: bool | PitasksError) -> None:
        if self._awaits_reader and not has_one:
            self.detach()
