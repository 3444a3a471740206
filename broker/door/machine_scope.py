"""Which workers, tasks, sessions and packs are an added machine's. A yes that can't change is remembered."""

import re
from collections.abc import Collection, Iterator

from pitasks.broker import keys
from pitasks.broker.fleet import WorkerPlan
from pitasks.broker.private.added import AddedMachine
from pitasks.broker.requests import Request, command, each
from pitasks.broker.stored import Spec, TaskState, read_spec
from pitasks.broker.subagents import child_session
from pitasks.broker.wire import Wire
from pitasks.records.errors import Refused

_MOST_REMEMBERED = 50_000


class Scope:
    def __init__(self, machine: AddedMachine) -> None:
        self._machine = machine
        self._worker_names = re.compile(re.escape(machine.name.encode()) + rb"\.[0-9a-f]{8}")
        self._workers: set[bytes] = set()
        self._tasks: set[bytes] = set()
        self._launching: set[bytes] = set()
        self._own_sessions: set[bytes] = set()
        self._launchers: set[bytes] = set()

    def state(self, task_id: bytes, wire: Wire) -> TaskState | None:
        return wire.run(_state(task_id))

    def spec(self, task_id: bytes, wire: Wire) -> Spec | None:
        stored = wire.run(command(bytes | None, "HGET", keys.TASK.encode() + task_id, "spec"))
        return read_spec(stored, Spec) if stored else None

    def has_worker(self, name: bytes, wire: Wire) -> bool:
        """Or whether it may take that name."""
        if name not in self._workers and self._worker_names.fullmatch(name):
            plan = wire.run(command(WorkerPlan | None, "HGET", keys.WORKER.encode() + name, "plan"))
            if plan is None or plan.machine == self._machine.id:
                _remember(self._workers, name)
        return name in self._workers

    def has_task(self, task_id: bytes, wire: Wire) -> bool:
        return task_id in self._tasks or bool(self.tasks_among([task_id], wire))

    def tasks_among(self, ids: Collection[bytes], wire: Wire) -> set[bytes]:
        unsure = [one for one in ids if one not in self._tasks]
        states = zip(unsure, wire.run(each(map(_state, unsure))), strict=True)
        return {*ids} - {task_id for task_id, state in states if not self._is_its(task_id, state)}

    def _is_its(self, task_id: bytes, state: TaskState | None) -> bool:
        if state is None:
            return task_id in self._launching
        machine = self._machine
        is_for_it = state.queue in machine.own_queues
        if state.attempt and state.phase not in ("queued", "blocked"):
            is_its = state.attempt.machine == machine.id
        else:  # It could claim these.
            is_its = is_for_it or (state.phase == "queued" and state.queue in machine.queues)
        # On a shared queue another attempt may be elsewhere, and it may have chosen a child's id itself.
        if is_its and is_for_it and not state.parent:
            _remember(self._tasks, task_id)
        if is_its and state.attempt:
            _remember(self._launchers, state.session.encode())
        return is_its

    def parent_of(self, child: TaskState, wire: Wire) -> TaskState:
        parent = self.state((child.parent or "").encode(), wire)
        if not (parent and parent.phase == "started" and parent.attempt and parent.attempt.machine == self._machine.id):
            raise Refused("an added machine can launch only from a task that is running there")
        _remember(self._launchers, parent.session.encode())
        return parent

    def expect(self, task_id: bytes, wire: Wire) -> None:
        """For a launch, which a wait may follow in the same write."""
        if self.state(task_id, wire) and not self.has_task(task_id, wire):
            raise Refused("that id is taken")
        _remember(self._launching, task_id)

    def has_session(self, session: bytes, wire: Wire) -> bool:
        if session not in self._own_sessions:
            task_id = session.removeprefix(child_session("").encode())
            if task_id != session:
                return self.has_task(task_id, wire)
            if wire.run(command(str | None, "HGET", keys.SESSION.encode() + session, "machine")) == self._machine.id:
                _remember(self._own_sessions, session)
        return session in self._own_sessions

    def may_open(self, session: bytes, wire: Wire) -> bool:
        """A name that others might use later would give it their results."""
        if not re.fullmatch(rb"(py|mcp)-[0-9a-f]{14}", session):
            return False
        return self.has_session(session, wire) or not wire.run(command(bool, "EXISTS", keys.SESSION.encode() + session))

    def works_for(self, session: bytes, wire: Wire) -> bool:
        if session not in self._launchers:
            for task_id in self._running(wire):
                if state := self.state(task_id, wire):
                    _remember(self._launchers, state.session.encode())
        return session in self._launchers

    def has_pack(self, pack: bytes, wire: Wire) -> bool:
        holders = (keys.PACK_WORKERS, keys.PACK_TASKS)
        workers, tasks = wire.run(each(command(list[bytes], "SMEMBERS", key.encode() + pack) for key in holders))
        return any(self.has_worker(one, wire) for one in workers) or any(self.has_task(one, wire) for one in tasks)

    def specs_from_here(self, wire: Wire) -> Iterator[Spec]:
        """Of its running tasks, but for those that it launched itself."""
        for task_id in self._running(wire):
            if (spec := self.spec(task_id, wire)) and spec.machine != self._machine.id:
                yield spec

    def _running(self, wire: Wire) -> list[bytes]:
        own = [one for one in wire.run(command(list[bytes], "SMEMBERS", keys.WORKERS)) if self.has_worker(one, wire)]
        assigned = wire.run(each(command(list[bytes], "SMEMBERS", keys.ASSIGNED.encode() + one) for one in own))
        return [task_id for ids in assigned for task_id in ids]


def _state(task_id: bytes) -> Request[TaskState | None]:
    return command(TaskState | None, "HGET", keys.TASK.encode() + task_id, "state")


def _remember(known: set[bytes], name: bytes) -> None:
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known.add(name)
