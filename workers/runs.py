"""The tasks that a worker has taken: it starts each one once, passes on its orders, and hands in its outcome."""

import asyncio
from functools import partial

from pitasks.broker import working
from pitasks.broker.fleet import list_workers
from pitasks.broker.rq_mirror import Mirror
from pitasks.broker.stored import Spec, Stop
from pitasks.broker.working import Assigned
from pitasks.records.attempts import run_id
from pitasks.records.errors import BrokerError, PitasksError
from pitasks.records.states import OUTCOME_KIND
from pitasks.workers.contact import RETRY_SECONDS
from pitasks.workers.eager import start_eagerly
from pitasks.workers.journal import Journal, RanIds, Started
from pitasks.workers.offline import take_stops
from pitasks.workers.outbox import FLUSH_SECONDS, Report
from pitasks.workers.run import execute
from pitasks.workers.run_context import RunContext
from pitasks.workers.worker import Worker
from pitasks.workers.worker_log import log

_INPUTS_AT_ONCE = 4
_STOPS_SECONDS = 0.5
_RAN_BEFORE = Stop("lost", why="it had already been run here, and Redis has lost the record of how it ended")


class Runs:
    def __init__(self, worker: Worker, mirror: Mirror | None) -> None:
        self._worker, self._contact, self._outbox, self._mirror = worker, worker.contact, worker.outbox, mirror
        self._name = worker.plan.name
        self._journal = Journal(worker.options.folder("journals"), self._name)
        self._ran = RanIds(worker.options.folder("ran"))
        self.running: dict[str, RunContext] = {}
        self.handing_on: dict[str, asyncio.Task[None]] = {}
        # Tasks that no other worker could run better.
        self._kept: set[str] = set()
        self._new: list[RunContext] = []
        self._stops = worker.options.folder("stops")
        self._look_for_stops()

    def resume(self, assigned: set[str]) -> None:
        """On a new link: brings what this worker does in line with what the broker says is assigned to it."""
        self._ran.unload()
        for task_id in assigned | self.running.keys():
            self.ask_for_orders(task_id)

    def take(self, claimed: list[Assigned]) -> None:
        # After a freeze the claim may be older than the lease, and the task already reported as lost.
        if claimed and self._contact.has_lease():
            for task in claimed:
                self._start(task)

    def _start(self, task: Assigned) -> None:
        state, refusal = task.state, task.state.stop
        if state.id in self.running or state.id in self._outbox.unconfirmed or state.id in self.handing_on:
            if state.earlier and state.id in self.running:
                self.ask_for_orders(state.id)  # If that is an earlier attempt, it is stopped, and then this one starts.
            return
        mark = run_id(state.id, state.attempt_number)
        try:
            spec = task.spec()
            if not refusal and state.id not in self._kept and self._worker.spawners.falls_short(spec):
                self.handing_on[state.id] = self._worker.loop.create_task(self._hand_on(state.id, spec))
                return
            if int(state.created_at) <= self._contact.enrolled_at and self._ran.has(mark, int(state.created_at)):
                refusal = _RAN_BEFORE
            elif not refusal:
                self._ran.add(mark)
                self._journal.add(Started(mark))
        except Exception as error:
            spec = Spec(cwd=b"", machine="")
            refusal = Stop("failed", why=f"can't start on {self._worker.plan.host}: {error}")
        self._kept.discard(state.id)
        run = RunContext(self._worker, task, spec, partial(self.ask_for_orders, state.id), refusal)
        start_eagerly(self._execute(run))
        if not self._new:
            self._worker.loop.call_later(FLUSH_SECONDS, self._note_long_runs)
        self._new.append(run)
        if self._mirror and self._mirror.is_due:
            self._outbox.flush_mirror()  # While a program loads, nobody is waiting for Redis.
        if state.has_input:
            self.ask_for_orders(state.id)

    async def _execute(self, run: RunContext) -> None:
        self.running[run.id] = run
        self._outbox.follow(run.log)
        finished = await execute(run)
        del self.running[run.id]
        # The next attempt may be given to this worker while it still holds this one's outcome.
        may_be_retried = run.attempt <= run.state.retries and OUTCOME_KIND[finished.reason] == "failed"
        before_retry = partial(self.ask_for_orders, run.id) if may_be_retried else None
        self._outbox.add(Report(finished, run.log, run.state.queue, run.started_at, before_retry))
        self._journal.add(finished)

    def _note_long_runs(self) -> None:
        """What a task that is over within one flush never pays for."""
        new, self._new = self._new, []
        for run in new:
            run.child.watch_for_exit()
            if run.id not in self.running:
                continue
            if run.child.process:
                self._journal.add(Started(run.mark, run.child.process))
            if self._mirror:
                self._mirror.started(run.id, run.state.queue, run.started_at)
            if run.own_env:
                self.ask_for_orders(run.id)  # Its --env values leave Redis only now that they have surely arrived.
        self._outbox.flush_mirror()
        if self._journal.is_long:
            started = [Started(run.mark, run.child.process) for run in self.running.values()]
            self._journal.rewrite([*started, *(report.finished for report in self._outbox.unconfirmed.values())])

    async def _hand_on(self, task_id: str, spec: Spec) -> None:
        """Offers it to a worker of this machine that can reproduce its launcher, then asks whose it is."""
        try:
            workers = await asyncio.to_thread(list_workers, self._worker.broker)
            siblings = [one for one in workers if one.machine == self._worker.plan.machine and one.name != self._name]
            other = self._worker.spawners.better_worker(spec, [one for one in siblings if not one.unreachable_since])
            if other is None or not await self._contact.call(working.hand_on(worker=self._name, id=task_id, to=other)):
                self._kept.add(task_id)
        except BrokerError:
            await asyncio.sleep(RETRY_SECONDS)
        except Exception:
            log.exception("task %s could not be handed on", task_id)
            self._kept.add(task_id)
        del self.handing_on[task_id]
        self.ask_for_orders(task_id)

    def ask_for_orders(self, task_id: str) -> None:
        """An order only names a task. What to do is read here, so a lost or repeated one does no harm."""
        if task_id not in self._outbox.unconfirmed:
            run = self.running.get(task_id)
            had, room = (run.inputs_had, 0 if run.is_behind_on_input else _INPUTS_AT_ONCE) if run else (0, 0)
            asking = working.orders(
                worker=self._name,
                id=task_id,
                inputs_had=had,
                has_started=bool(run),
                room=room,
                number=run.attempt if run else None,
            )
            self._contact.send(asking, partial(self._obey, task_id))

    def _obey(self, task_id: str, reply: tuple[Assigned, list[bytes]] | PitasksError | None) -> None:
        run = self.running.get(task_id)
        if isinstance(reply, PitasksError):
            self._worker.loop.call_later(RETRY_SECONDS, self.ask_for_orders, task_id)
        elif reply is None:
            if run:
                log.warning("task %s is no longer this worker's, so it is being stopped", task_id)
                run.stop(Stop("lost"), grace=1.0)
        elif run:
            state, inputs = reply[0].state, reply[1]
            for data in inputs[run.inputs_had - state.inputs_gone :]:
                run.receive_input(data)
            if inputs:
                self.ask_for_orders(task_id)  # Lets Redis drop them.
            if state.stop:
                run.stop(state.stop)
        elif reply[0].stored_spec:
            self.take([reply[0]])

    def _look_for_stops(self) -> None:
        """`kill` leaves its request in a file while the broker is away."""
        self._stops_timer = self._worker.loop.call_later(_STOPS_SECONDS, self._look_for_stops)
        for task_id, stop in take_stops(self._stops, self.running) if self.running else ():
            self.running[task_id].stop(stop)

    def stop_all(self, stop: Stop, grace: float = 3.0) -> None:
        for run in list(self.running.values()):
            run.stop(stop, grace=grace)

    def close(self) -> None:
        self._stops_timer.cancel()
        self._journal.close(is_settled=not (self.running or self._outbox.unconfirmed))
        self._ran.close()
