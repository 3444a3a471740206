"""A confined task reaches the broker only through a door, which holds whatever it launches to its own limits."""

import os
import shutil
import threading
from collections.abc import AsyncIterator
from contextlib import closing
from urllib.parse import quote

import msgspec

from pitasks.agents.plan import Plan, decode_plan, encode_plan
from pitasks.broker import sessions
from pitasks.broker.door.serving import serve
from pitasks.broker.door.task_grant import NO_WORKSPACES, TaskGrant
from pitasks.broker.stored import Spec, TaskState
from pitasks.machine import settings
from pitasks.machine.context import decode_context
from pitasks.machine.identity import digest
from pitasks.machine.named_pipes import Listener
from pitasks.records.errors import Refused
from pitasks.records.sandbox import Sandbox
from pitasks.relay.messages import Envelope, MessageType
from pitasks.tasks import environment
from pitasks.tasks.environment import CONTEXT, SHELL
from pitasks.workers.run_context import RunContext, stage
from pitasks.workspaces import guests

_MOST_CONNECTIONS = 64
_RANKS = {"read": 0, "edit": 1, None: 1, "full": 2}


def _is_confined(run: RunContext) -> bool:
    """A subagent with no sandbox needs a door only where it would otherwise need the password."""
    address = run.worker.broker.address
    return bool(run.spec.sandboxes or (run.spec.agent and (address.password or address.username)))


@stage(when=_is_confined)
async def door(run: RunContext) -> AsyncIterator[None]:
    worker, address = run.worker, run.worker.broker.address
    sandboxes = [run.childrens_sandbox] if run.childrens_sandbox else []
    is_open = not (address.path or address.password or "ssl_certfile" in address.options)
    if is_open and run.sandbox and run.sandbox.network:
        raise Refused(
            f"{address} has no password, so a sandboxed task with the network could launch others outside its sandbox"
            "; give Redis a password or a Unix socket, or take the network from the task"
        )
    grant = TaskGrant(run.state, _Launches(run, sandboxes), limits=msgspec.json.encode(sandboxes) * bool(sandboxes))
    folder = str(settings.private_dir("doors", run.mark))
    run.environment[b"PITASKS_URL"] = f"door://{quote(os.fsencode(folder))}".encode()
    run.reachable.append(os.path.realpath(folder))
    threads: list[threading.Thread] = []

    def accept() -> None:
        for pipes in listener.accept():
            threads[:] = [thread for thread in threads if thread.is_alive()]
            if len(threads) >= _MOST_CONNECTIONS:
                pipes.close()
                continue
            threads.append(threading.Thread(target=serve, args=(pipes, address, grant), daemon=True))
            threads[-1].start()

    try:
        with closing(Listener(folder)) as listener:
            worker.loop.add_reader(listener.descriptor, accept)
            try:
                yield
            finally:
                worker.loop.remove_reader(listener.descriptor)
    finally:
        grant.is_revoked = True
        worker.loop.run_in_executor(None, shutil.rmtree, folder, True)  # Removing a folder can wait on the disk.
        for session in list(grant.sessions):
            worker.contact.send(sessions.closing(session, f"the task {run.id} that opened its session ended"))


class _Launches:
    """Called on the door's threads."""

    def __init__(self, run: RunContext, sandboxes: list[Sandbox]) -> None:
        self._run, self._sandboxes = run, sandboxes
        self._plan = decode_plan(run.spec.agent) if run.spec.agent else None
        self._latest: dict[str, bytes] = {}

    def take_environment(self, content: bytes) -> str:
        """It is written only for a launch that may run here."""
        name = digest(content)
        self._latest = {**dict(list(self._latest.items())[-_MOST_CONNECTIONS:]), name: content}
        return name

    def seal(self, queue: str, data: bytes) -> bytes:
        from pitasks.broker import sealing

        return sealing.seal(self._run.worker.broker, queue, data)

    def narrow(self, state: TaskState, spec: Spec, has_own_variables: bool) -> None:
        run = self._run
        sent = msgspec.json.decode(state.envelope or "", type=Envelope)
        kind: MessageType = "subagent_result" if state.subagent else "background-task-notification"
        state.envelope = msgspec.json.encode(
            Envelope(type=kind, task_id=state.id, intent=sent.intent, wake=sent.wake, goal=sent.goal)
        ).decode()
        if self._sandboxes and spec.workspace:
            raise Refused(NO_WORKSPACES)
        spec.sandboxes, spec.machine = [*self._sandboxes, *spec.sandboxes], run.worker.plan.machine
        is_a_program = spec.agent is not None and self._narrow_plan(spec, has_own_variables)
        if spec.env_file not in self._latest:
            raise Refused("the launch came without its environment; launch it again")
        handed = msgspec.msgpack.decode(self._latest[spec.env_file], type=dict[bytes, bytes])
        if state.detach and not spec.workspace:
            guests.admit(state.id, spec.cwd)
        spec.env_file = None
        if environment.may_run_here(run.worker.broker, state.queue) or state.queue in run.worker.plan.queues:
            content = msgspec.msgpack.encode(self._inheritance(handed, is_a_program))
            private_worker = os.path.basename(run.spec.env_file or "any-").rpartition("-")[0]
            spec.env_file = environment.write(run.worker.broker, content, private_worker)

    def _narrow_plan(self, spec: Spec, has_own_variables: bool) -> bool:
        """Returns whether it runs an agent program, which gets more of the machine than a sandboxed task has."""
        plan, parent = decode_plan(spec.agent or b""), self._plan
        if parent and (plan.permissions == "full" or _RANKS[plan.permissions] > _RANKS[parent.permissions]):
            raise Refused("a subagent can't have more permissions than its parent")
        plan.cost_limited |= bool(parent and parent.cost_limited)
        if self._sandboxes:  # They would run in the program itself, which gets more than its tools do.
            plan.extensions, plan.flags = (parent.extensions, parent.flags) if parent else ((), {})
        spec.agent = encode_plan(plan)
        if not (self._sandboxes and _runs_a_program(plan)):
            return False
        if not _runs_a_program(parent):
            raise Refused(f"a sandboxed command can't launch {plan.runner}, which needs more than its sandbox allows")
        if has_own_variables:
            raise Refused("a sandboxed subagent can't set variables for another; leave out `env`")
        return True

    def _inheritance(self, handed: dict[bytes, bytes], is_a_program: bool) -> dict[bytes, bytes]:
        variables, context, shell = self._run.inherited
        if not self._sandboxes:
            return handed
        if is_a_program:
            handed = variables | ({SHELL: msgspec.json.encode(shell)} if shell else {})
        given = handed.pop(CONTEXT, None)
        if context:  # The task's own shows the sandbox, which its child is given anew.
            umask = decode_context(given).umask if given else context.umask
            handed[CONTEXT] = msgspec.structs.replace(context, umask=umask).encode()
        return handed


def _runs_a_program(plan: Plan | None) -> bool:
    return plan is not None and plan.runner != "command"
