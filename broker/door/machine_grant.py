"""What an added machine may ask of the broker: to take, read and report its own tasks, and to launch more there.

Nothing that it sends is believed. What it may have is worked out from Redis, so a new link carries on from the last.
"""

import re
from collections.abc import Collection
from typing import Protocol, TypeVar, cast

import msgspec

from pitasks.broker import keys, rq_mirror
from pitasks.broker.door.commands import FOR_WORKERS
from pitasks.broker.door.grant import Answered, Arguments, Grant, apart
from pitasks.broker.door.launches import make_anew
from pitasks.broker.door.machine_scope import Scope
from pitasks.broker.fleet import WorkerPlan
from pitasks.broker.private.added import AddedMachine
from pitasks.broker.requests import DECLARED, Declared, command, commands
from pitasks.broker.scripts import Command
from pitasks.broker.sessions import Profile
from pitasks.broker.stored import Spec, TaskState
from pitasks.broker.wire import Wire
from pitasks.broker.workspaces import Want
from pitasks.machine.identity import digest
from pitasks.records.errors import Refused, UnknownTask
from pitasks.records.results import Ending, decode_record

T = TypeVar("T")
_EVENT_IDS = {b"watch": rb"event-[0-9a-f]{14}", b"ping": rb"ping-[0-9a-f]{14}"}


class Terms(Protocol):
    """The parts that need more knowledge than the broker has."""

    def lent_by(self, spec: Spec) -> Collection[str]:
        """The other tasks and the conversations that a task needs."""

    def event(self, state: TaskState, role: str, envelope: bytes) -> bytes:
        """In our own words, with only the task's text taken from the machine's."""


class MachineGrant(Grant):
    callers, commands = ("workers", "tasks"), FOR_WORKERS
    summary = "an added machine can only take, read and report the tasks that were sent to it, and launch more there"

    def __init__(self, machine: AddedMachine, terms: Terms) -> None:
        self._machine, self._terms, self._scope = machine, terms, Scope(machine)
        self._id = machine.id.encode()

    def narrow_script(self, declared: Declared, arguments: Arguments, wire: Wire) -> None:
        declared.check_types(arguments)
        if declared.script.name == "launch":  # First, since that shows whose session it works for.
            self._scope.parent_of(msgspec.json.decode(arguments["state"][0], type=TaskState), wire)
        super().narrow_script(declared, arguments, wire)
        if narrow := getattr(self, f"_narrow_{declared.script.name}", None):
            narrow(arguments, wire)

    def _narrow_launch(self, arguments: Arguments, wire: Wire) -> None:
        given = msgspec.json.decode(arguments["state"][0], type=TaskState)
        parent, session = self._scope.parent_of(given, wire), arguments["caller"][0]

        def adjust(state: TaskState, spec: Spec) -> None:
            if state.queue not in self._machine.own_queues:
                raise Refused(f"a task on {self._machine.name} can launch others only there; leave out <<option:on>>")
            spec.machine = self._machine.id
            if not self._is_own(session, wire):  # It can be waited for, but puts nothing into that session.
                state.delivers = state.triggers_run = state.wake_capable = False

        if not (self._is_own(session, wire) or (session.decode() == parent.session and not parent.subagent)):
            raise Refused(f"{self.summary}, and that is not its session")
        make_anew(arguments, parent, adjust, key_scope=self._id)
        arguments["profile"] = [self._profile(arguments["profile"][0])]
        self._scope.expect(given.id.encode(), wire)

    def _narrow_open_session(self, arguments: Arguments, wire: Wire) -> None:
        arguments["profile"] = [self._profile(arguments["profile"][0])]

    def _profile(self, given: bytes) -> bytes:
        profile = msgspec.json.decode(given, type=Profile)
        return msgspec.json.encode(msgspec.structs.replace(profile, host=self._machine.name, peers=False))

    def _narrow_share_pack(self, arguments: Arguments, wire: Wire) -> None:
        raise Refused(self.summary)  # What it launches stays there, and this would let it name any pack as its own.

    def _narrow_find_named(self, arguments: Arguments, wire: Wire) -> None:
        """A name that leads to another's task leads nowhere."""
        words = (word for given in arguments.values() for word in given)
        [[found, _]] = wire.run(commands(tuple[list[bytes | None]], (DECLARED["find_named"].script, *words)))
        if found and not self._scope.has_task(found, wire):
            arguments["session"] = [b""]

    def _narrow_stop(self, arguments: Arguments, wire: Wire) -> None:
        arguments["only_of"] = [b""]  # Its account has another name than the user's.

    def _narrow_wait(self, arguments: Arguments, wire: Wire) -> None:
        """In its launcher's session it can't keep a result from being delivered."""
        if not self._is_own(arguments["caller"][0], wire):
            arguments["wanted"] = [arguments["wanted"][0].replace(b"take", b"look")]

    def _narrow_ack(self, arguments: Arguments, wire: Wire) -> None:
        if not self._is_own(arguments["caller"][0], wire):
            arguments["ids"] = []

    _narrow_submit_by_wait = _narrow_ack

    def _narrow_emit(self, arguments: Arguments, wire: Wire) -> None:
        """Only the events that the user asked for."""
        [task_id], [role], [message] = arguments["id"], arguments["role"], arguments["message"]
        state, spec = self._scope.state(task_id, wire), self._scope.spec(task_id, wire)
        if not (state and spec):  # It has ended, and the script does nothing.
            return
        asked_for = {b"ready": spec.ready, b"watch": spec.watch, b"ping": spec.agent}.get(role)
        # Under another id it could take the place of any message.
        if asked_for is None or not re.fullmatch(_EVENT_IDS.get(role, b"ready-" + re.escape(task_id)), message):
            raise Refused(self.summary)
        if role == b"ping" and spec.machine == self._machine.id and not self._is_own(state.session.encode(), wire):
            raise Refused("nobody can answer; decide for yourself")
        arguments["envelope"] = [self._terms.event(state, role.decode(), arguments["envelope"][0])]

    def narrow_command(self, words: list[bytes], wire: Wire) -> Command | Answered:
        name, key = words[0].decode(), b"".join(words[1:2]).decode()
        if shown := self._own_entries(name, key, words, wire):
            return shown
        if name == "SADD" and self._is_registration(key, words[2:], wire):
            return tuple(words)
        if key == keys.WANTS and name in ("HSET", "PEXPIRE"):
            if name == "HSET":
                _, _, task_id, want = words
                self._check_task(task_id, wire)
                msgspec.json.decode(want, type=Want)
            return tuple(words)
        if name in ("SET", "DEL") and key.startswith(keys.HOLDER):
            return self._holding(words, wire)
        if name == "HMGET" and key.startswith(keys.SESSION) and not self._sees(key.removeprefix(keys.SESSION), wire):
            return Answered([None] * len(words[2:]))
        if (name, key) in (("HGETALL", keys.WANTS), ("ZRANGE", keys.SCHEDULES)):
            return Answered([])
        return super().narrow_command(words, wire)

    def _own_entries(self, name: str, key: str, words: list[bytes], wire: Wire) -> Answered | None:
        """Of these lists, it is shown only what is its own."""

        def ask(reply: type[T]) -> T:
            narrowed = super(MachineGrant, self).narrow_command(words, wire)
            return wire.run(command(reply, *cast(list[bytes], narrowed)))

        if (name, key) == ("SMEMBERS", keys.WORKERS):
            return Answered([worker for worker in ask(list[bytes]) if self._scope.has_worker(worker, wire)])
        if (name, key) == ("SMEMBERS", keys.RQ_QUEUES):
            return Answered([(keys.RQ_QUEUE + queue).encode() for queue in self._machine.all_queues])
        if name == "HVALS" and key.startswith(keys.LIVE):
            records = {decode_record(record).id.encode(): record for record in ask(list[bytes])}
            return Answered([records[task_id] for task_id in self._scope.tasks_among(records, wire)])
        if name == "ZRANGE" and key.startswith(keys.HISTORY):
            own = self._scope.tasks_among(ids := ask(list[bytes]), wire)
            return Answered([task_id for task_id in ids if task_id in own])
        if name == "ZSCAN":
            cursor, page = ask(tuple[bytes, list[bytes]])
            own = self._scope.tasks_among(page[::2], wire)
            return Answered([cursor, [word for task_id in own for word in (task_id, b"0")]])
        return None

    def _is_registration(self, key: str, members: list[bytes], wire: Wire) -> bool:
        """What RQ writes for a worker."""
        if key == keys.RQ_QUEUES:
            return {one.decode() for one in members} <= {keys.RQ_QUEUE + one for one in self._machine.all_queues}
        sets = [keys.RQ_WORKERS, *(keys.RQ_QUEUE_WORKERS + queue for queue in self._machine.all_queues)]
        prefix = keys.RQ_WORKER.encode()
        return key in sets and all(
            one.startswith(prefix) and self._scope.has_worker(one[len(prefix) :], wire) for one in members
        )

    def _holding(self, words: list[bytes], wire: Wire) -> Command | Answered:
        """Whoever holds a conversation is sent its next prompt."""
        own, conversation = self._machine.own_queues[0].encode(), words[1].decode().removeprefix(keys.HOLDER)
        if words[0] == b"DEL":
            is_holder = wire.run(command(bytes | None, "GET", words[1])) == own
            return (words[0], words[1]) if is_holder else Answered(0)
        if words[2] == own and conversation in self._lent(wire):
            return tuple(words)
        return Answered(None)  # A subagent that it launched itself keeps its conversation there, unrecorded.

    def _lent(self, wire: Wire) -> set[str]:
        return {name for spec in self._scope.specs_from_here(wire) for name in self._terms.lent_by(spec)}

    def _sees(self, session: str, wire: Wire) -> bool:
        return self._is_own(session.encode(), wire) or self._is_launchers(session.encode(), wire)

    def _is_own(self, session: bytes, wire: Wire) -> bool:
        return self._scope.has_session(session, wire)

    def _is_launchers(self, session: bytes, wire: Wire) -> bool:
        return self._scope.works_for(session, wire)

    def _check_task(self, task_id: bytes, wire: Wire) -> bytes:
        if not self._scope.has_task(task_id, wire):
            raise UnknownTask(f"there is no task {task_id.decode()[:40]!r} here: {self.summary}")
        return task_id

    _check_task_or_this = _check_this_subagent = _check_task

    def _check_task_or_nothing(self, task_id: bytes, wire: Wire) -> bytes:
        return self._check_this_task(task_id, wire) or (task_id if task_id.decode() in self._lent(wire) else b"")

    def _check_this_task(self, task_id: bytes, wire: Wire) -> bytes:
        return task_id if task_id and self._scope.has_task(task_id, wire) else b""

    def _check_child(self, task_id: bytes, wire: Wire) -> bytes:
        state = self._scope.state(self._check_task(task_id, wire), wire)
        self._check_task(((state and state.parent) or "").encode(), wire)
        return task_id

    def _check_worker(self, name: bytes, wire: Wire) -> bytes:
        if name and not self._scope.has_worker(name, wire):
            raise Refused(f"{self.summary}, and that is not its worker")
        return name

    _check_any_worker = _check_worker

    def _check_rq_worker(self, rest: bytes, wire: Wire) -> bytes:
        self._check_worker(rest.removesuffix(b":executions"), wire)
        return rest

    def _check_plan(self, given: bytes, wire: Wire) -> bytes:
        plan, machine = msgspec.json.decode(given, type=WorkerPlan), self._machine
        self._check_worker(plan.name.encode() or b"-", wire)
        plan.machine, plan.host, plan.queues, plan.embedded = machine.id, machine.name, machine.all_queues, False
        plan.is_added = True
        return msgspec.json.encode(plan)

    def _check_ending(self, given: bytes, wire: Wire) -> bytes:
        msgspec.json.decode(given, type=Ending)
        return given

    def _check_job_rows(self, given: bytes, wire: Wire) -> bytes:
        return rq_mirror.rows_within(given, self._machine.all_queues, lambda ids: self._scope.tasks_among(ids, wire))

    def _check_new_session(self, session: bytes, wire: Wire) -> bytes:
        if not self._scope.may_open(session, wire):
            raise Refused("a task on an added machine can't open a named session; give no id, or join")
        return session

    def _check_token(self, token: bytes, wire: Wire) -> bytes:
        return token if not token or self._scope.has_worker(token, wire) else apart(token, self._machine.id)

    def _check_signature(self, signature: bytes, wire: Wire) -> bytes:
        machine, space, process = signature.partition(b" ")
        return signature and (machine if machine == self._id else digest(self._id, machine).encode()) + space + process

    def _check_machine(self, machine: bytes, wire: Wire) -> bytes:
        return self._id

    def _check_workspace(self, task_id: bytes, wire: Wire) -> bytes:
        """Of one of its tasks, or of one that it is about to launch."""
        return self._check_new_map(task_id, wire)

    def _check_workspace_queue(self, queue: bytes, wire: Wire) -> bytes:
        return self._machine.own_queues[0].encode()

    def _check_pack(self, pack: bytes, wire: Wire) -> bytes:
        if not self._scope.has_pack(pack, wire):
            raise Refused(f"{self.summary}, and that is not its workspace")
        return pack
