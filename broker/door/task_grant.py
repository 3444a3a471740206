"""What a confined task may ask of the broker: to launch tasks within its own limits, and to deal with those."""

import re
from functools import partial
from typing import Protocol

from pitasks.broker import keys
from pitasks.broker.door.commands import FOR_TASKS
from pitasks.broker.door.grant import Answered, Arguments, Grant, apart
from pitasks.broker.door.launches import make_anew
from pitasks.broker.requests import Declared, command
from pitasks.broker.scripts import Command
from pitasks.broker.stored import Spec, TaskState
from pitasks.broker.subagents import child_session
from pitasks.broker.tasks import HAND_OVER, SEAL
from pitasks.broker.wire import Wire
from pitasks.machine.identity import digest
from pitasks.records.errors import Refused, UnknownTask


class Launches(Protocol):
    """The worker's part in a launch."""

    def take_environment(self, content: bytes) -> str:
        """Returns the path to give as `env_file`."""

    def seal(self, queue: str, data: bytes) -> bytes: ...

    def narrow(self, state: TaskState, spec: Spec, has_own_variables: bool) -> None: ...


class TaskGrant(Grant):
    callers, commands = ("tasks",), FOR_TASKS
    summary = "a confined task can only launch, wait for, read and stop tasks of its own"

    def __init__(self, task: TaskState, launches: Launches, *, limits: bytes) -> None:
        """`limits` is the same for tasks that are confined alike, and empty for one that has no sandbox."""
        self._task, self._launches, self._limits = task, launches, limits
        # Those that it opened itself. They end with it.
        self.sessions: set[str] = set()
        self._children: set[bytes] = set()

    def narrow_script(self, declared: Declared, arguments: Arguments, wire: Wire) -> None:
        super().narrow_script(declared, arguments, wire)
        name = declared.script.name
        if name == "launch":
            adjust = partial(self._launches.narrow, has_own_variables=arguments["env"] != [b""])
            make_anew(arguments, self._task, adjust, key_scope=self._limits)
        elif name == "emit" and (arguments["role"] != [b"ping"] or not arguments["message"][0].startswith(b"ping-")):
            raise Refused(self.summary)

    def narrow_command(self, words: list[bytes], wire: Wire) -> Command | Answered:
        if words[0].decode() == HAND_OVER:
            return Answered(self._launches.take_environment(words[1]).encode())
        if words[0].decode() == SEAL:
            return Answered(self._launches.seal(words[1].decode(), words[2]))
        return super().narrow_command(words, wire)

    def _is_own(self, session: bytes, wire: Wire) -> bool:
        return session.decode() in self.sessions or session.decode() == child_session(self._task.id)

    def _is_child(self, task_id: bytes, wire: Wire) -> bool:
        if task_id not in self._children:
            state = wire.run(command(TaskState | None, "HGET", keys.TASK.encode() + task_id, "state"))
            if state and (
                state.parent == self._task.id or (state.group and self._is_child(state.group.encode(), wire))
            ):
                self._children.add(task_id)
        return task_id in self._children

    def _is_launchers(self, session: bytes, wire: Wire) -> bool:
        """Results of a shell task's own launches go there."""
        return not self._task.subagent and session.decode() == self._task.session

    def _check_new_session(self, session: bytes, wire: Wire) -> bytes:
        """A name that others might use later would give it their results."""
        is_unnamed = re.fullmatch(rb"(py|mcp)-[0-9a-f]{14}", session)
        if is_unnamed and not wire.run(command(bool, "EXISTS", keys.SESSION.encode() + session)):
            self.sessions.add(session.decode())
        if session.decode() not in self.sessions:
            raise Refused("a confined task can't open a named session; give no id, or join")
        return session

    def _check_task(self, task_id: bytes, wire: Wire) -> bytes:
        if not self._is_child(task_id, wire):
            raise UnknownTask(f"there is no task {task_id.decode()[:40]!r} here: {self.summary}")
        return task_id

    def _check_task_or_this(self, task_id: bytes, wire: Wire) -> bytes:
        return task_id if task_id.decode() == self._task.id else self._check_task(task_id, wire)

    def _check_task_or_nothing(self, task_id: bytes, wire: Wire) -> bytes:
        return task_id if task_id.decode() == self._task.id or self._is_child(task_id, wire) else b""

    def _check_this_task(self, task_id: bytes, wire: Wire) -> bytes:
        return self._task.id.encode()

    def _check_this_subagent(self, task_id: bytes, wire: Wire) -> bytes:
        if not self._task.subagent:
            raise Refused("only a subagent has a caller to ping")
        return self._task.id.encode()

    def _check_token(self, token: bytes, wire: Wire) -> bytes:
        """Its tokens are apart from all others, which its own record could show it."""
        return apart(token, self._task.id)

    def _check_signature(self, signature: bytes, wire: Wire) -> bytes:
        """Nobody can look its processes up, so each counts as on a machine of its own, and is judged by silence."""
        _, space, process = signature.partition(b" ")
        return signature and digest(self._task.id, signature).encode() + space + process

    _check_machine = _check_signature

    def _check_workspace(self, name: bytes, wire: Wire) -> bytes:
        if self._limits:
            raise Refused(NO_WORKSPACES)
        return name

    _check_workspace_queue = _check_workspace

    def _check_worker(self, name: bytes, wire: Wire) -> bytes:
        return self._check_nothing(name, wire)

    def _check_any_worker(self, name: bytes, wire: Wire) -> bytes:
        return name


# Its worker would run git, outside the sandbox, in a repository whose settings the task may have written.
NO_WORKSPACES = "a sandboxed task can't launch one in a workspace; make a copy with git, and run it there"
