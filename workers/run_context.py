"""What the stages of one run share, and how a stage is declared."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from inspect import isasyncgenfunction
from typing import IO, Any, NamedTuple, TypeVar

from pitasks.broker.stored import Spec, Stop
from pitasks.broker.working import Assigned
from pitasks.machine.helpers import Helpers
from pitasks.machine.spawn import MissingDirectory, Spawner
from pitasks.records.attempts import run_id
from pitasks.records.errors import PitasksError, in_terms
from pitasks.records.results import Ending
from pitasks.records.sandbox import Sandbox
from pitasks.tasks import terms
from pitasks.workers.child import Child
from pitasks.workers.driver import Driver
from pitasks.workers.eager import Change
from pitasks.workers.task_environment import Inheritance
from pitasks.workers.task_log import TaskLog
from pitasks.workers.worker import Worker
from pitasks.workers.worker_log import log
from pitasks.workspaces.copies import Copy

T = TypeVar("T")


class RunContext:
    spawner: Spawner
    inherited: Inheritance
    included: IO[bytes]  # the archive of its includes, if they come from another machine
    copy: Copy  # of a workspace task, in the stages after `workspace`
    ending: Ending  # once its processes are gone, for stages to add to
    # The settings in which its worker allows it less than its launcher has.
    stricter: list[str]

    def __init__(
        self, worker: Worker, task: Assigned, spec: Spec, ask_for_orders: Callable[[], None], refusal: Stop | None
    ) -> None:
        self.worker, self.state, self.spec, self.own_env = worker, task.state, spec, task.own_env
        self.id, self.started_at, self._ask_for_orders = task.state.id, time.time(), ask_for_orders
        self.attempt = task.state.attempt_number
        # Unlike `id`, it is not that of any other attempt, so it marks its processes and names its folders.
        self.mark = run_id(self.id, self.attempt)
        # How the process is to be started, with `spawner`. Stages change these.
        self.cwd = spec.cwd
        self.environment: dict[bytes, bytes] = {}
        self.argv: list[bytes] = []
        # Many watchers quit at the end of their stdin, so a persistent task's stays open.
        self.splits_stderr, self.has_stdin = spec.split, spec.stdin or task.state.persistent
        # What its sandboxes allow, in this machine's paths, and what a subagent's program gets if that is more.
        self.sandbox: Sandbox | None = None
        self.program_sandbox: Sandbox | None = None
        self.childrens_sandbox: Sandbox | None = None
        # Real paths that it can write, and paths that it can read, in spite of its sandbox.
        self.reachable: list[str] = []
        self.visible: list[str] = []
        # Notified at a stop, and when the main process exits.
        self.changed = Change()
        self.child = Child(worker.loop, self.changed.notify, ask_for_orders)
        self.log = TaskLog(self.id, worker.plan.log_dir, split=spec.split, attempt=self.attempt)
        self.driver = Driver(self.child, self.log)
        self.inputs_had = 0
        self._early_input: list[bytes] = []
        # Set while the run waits for them, once its main process has exited.
        self.helpers: Helpers | None = None
        self.stopped = refusal
        self.grace, self.has_ended = 0.0, False
        self.notes: list[str] = []

    @property
    def is_on_launchers_machine(self) -> bool:
        return self.spec.machine == self.worker.plan.machine

    def start_process(self) -> None:
        start = partial(self.spawner.spawn, self.mark, self.argv, self.cwd, self.environment)
        self.child.start(start, self.driver.on_output, split=self.splits_stderr, stdin=self.has_stdin)
        self.driver.on_start()
        while self._early_input:
            self.driver.on_input(self._early_input.pop(0))
        if self.inputs_had:
            self._ask_for_orders()

    def fail_to_start(self, error: Exception) -> Stop:
        """Returns how the task ends. An earlier stop stands."""
        if isinstance(error, MissingDirectory):
            fix = self.worded("give <<option:cwd>>, or <<option:workspace>> to bring a copy")
            cause = f"directory {os.fsdecode(self.cwd)}: {error.strerror}; {fix}"
        elif isinstance(error, OSError) and self.argv:
            cause = f"{os.fsdecode(self.argv[0])}: {error.strerror}"
        else:
            cause = error.worded(terms.of_launcher(self.state)) if isinstance(error, PitasksError) else str(error)
            if not isinstance(error, PitasksError | OSError):
                log.error("task %s could not start", self.id, exc_info=error)
        self.stopped = self.stopped or Stop("failed", why=f"can't start on {self.worker.plan.host}: {cause}")
        return self.stopped

    def worded(self, text: str) -> str:
        """With each option named as its launcher knows it: a flag, or a tool's argument."""
        return in_terms(text, terms.of_launcher(self.state))

    def receive_input(self, data: bytes) -> None:
        self.inputs_had += 1
        if self.child.pid:
            self.driver.on_input(data)
        else:
            self._early_input.append(data)

    @property
    def is_behind_on_input(self) -> bool:
        """Further input then stays in Redis, so that a task which never reads can't fill the worker's memory."""
        return bool(self._early_input) or self.child.has_unwritten_input

    def stop(self, stop: Stop, *, grace: float = 3.0) -> None:
        """The first reason stands. Once the main process and its helpers have exited, the task ends as it did."""
        self.child.watch_for_exit()
        if self.stopped or self.has_ended:
            return
        if self.child.status is None or (self.helpers and self.helpers.are_at_work):
            self.stopped, self.grace = self.driver.on_stop(stop, grace)
            self.changed.notify()
        else:  # Its helpers may not have been found yet.
            self.worker.loop.call_later(0.02, partial(self.stop, stop, grace=grace))

    async def unless_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        """For a stage's long waits. A stop cancels the work, and fails the stage."""
        task = self.worker.loop.create_task(work)
        task.add_done_callback(lambda _: self.changed.notify())
        while not (task.done() or self.stopped):
            await self.changed
        if task.cancel():
            await asyncio.wait([task])
        if self.stopped:
            raise PitasksError("it was stopped")
        return task.result()

    @contextmanager
    def in_background(self, work: Coroutine[Any, Any, None]) -> Iterator[None]:
        """The work is cancelled at the end of the block. If it raises, the task is stopped."""
        task = self.worker.loop.create_task(work)
        task.add_done_callback(self._stop_at_a_fault)
        try:
            yield
        finally:
            task.cancel()

    def _stop_at_a_fault(self, task: "asyncio.Task[None]") -> None:
        if error := not task.cancelled() and task.exception():
            log.error("task %s met a fault of pitasks", self.id, exc_info=error)
            self.stop(Stop("failed", why=f"pitasks failed while running it: {error!r}"))


class Stage(NamedTuple):
    applies: Callable[[RunContext], object]
    begin: Callable[[RunContext], AbstractAsyncContextManager[None] | None]


def stage(
    when: Callable[[RunContext], object] = lambda run: True,
) -> Callable[[Callable[[RunContext], Any]], Stage]:
    """Makes a stage of an async generator that yields once or, if it has nothing to undo or await, of a function.

    Before the yield it may change how the process is started, or raise, which fails the task unstarted. After it the
    task's processes are gone, and it may add to `notes`.
    """
    return lambda body: Stage(when, asynccontextmanager(body) if isasyncgenfunction(body) else body)
