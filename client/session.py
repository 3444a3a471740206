"""A session: where tasks are launched from, and where their results land."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, Unpack

import msgspec

from pitasks.broker import sessions, tasks
from pitasks.broker.connection import connect
from pitasks.broker.heartbeat import heartbeat_of
from pitasks.broker.schedules import end_session
from pitasks.broker.sessions import Caller, Profile, SessionInfo
from pitasks.machine import settings
from pitasks.machine.identity import default_session_id, new_token
from pitasks.records.errors import BadInput, BrokerDown
from pitasks.records.results import Intent, Record, Result
from pitasks.relay import peers, reopening
from pitasks.relay.mailbox import Mailbox
from pitasks.relay.messages import Message
from pitasks.relay.peers import Mail
from pitasks.relay.waiting import Mode, Waiting
from pitasks.task import Map, Task, handle
from pitasks.tasks import launch, leases
from pitasks.tasks.options import AgentOptions, RunOptions

if TYPE_CHECKING:
    from pitasks.schedules.managing import Schedules
    from pitasks.tasks.mapping import Item

Tasks: TypeAlias = str | Task | Iterable[str | Task]


class Session(contextlib.AbstractContextManager["Session"]):
    """Opens `id` as its owner, in a new incarnation, or with `join` acts in the current one and owns nothing.

    Closing an owned session cancels its tasks. It is safe to share between threads.

    A host sets `program` to its name, and `owner_pid` if the conversation lives in another process. To survive a
    reload it passes its `incarnation`, or `keep` to stay in the current one if that same process owns it.
    """

    def __init__(
        self,
        id: str | None = None,
        url: str | None = None,
        *,
        join: bool = False,
        name: str | None = None,
        force: bool = False,
        program: str | None = None,
        owner_pid: int | None = None,
        incarnation: str | None = None,
        keep: bool = False,
        peers: bool = True,
    ) -> None:
        self.broker = connect(url)
        self.id = sessions.check_session_id(_choose_id(id, join))
        self.default_queue = settings.setting("on")
        # The task that this program runs in, if any.
        self.parent = os.environ.get("PITASKS_TASK") or None
        profile = Profile.here(name, program, self.parent, peers)
        self.profile = msgspec.json.encode(profile)
        self._is_closed = False
        self._ends_with_this_process = not (join or program or owner_pid or incarnation)
        self._heartbeat = heartbeat_of(self.broker)
        leases.watch_while_waiting(self.broker)
        left: list[str] = []
        if join:
            pinned = os.environ.get("PITASKS_INCARNATION", "") if self.id == os.environ.get("PITASKS_SESSION") else ""
            self.caller = Caller(self.id, incarnation or pinned)
        else:
            self.caller, left = sessions.open_session(
                self.broker, self.id, profile, owner_pid or os.getpid(), keep=keep, incarnation=incarnation, force=force
            )
            self._heartbeat.owners.add(self.caller)
            self._heartbeat.start()
        self.mailbox = Mailbox(self.broker, self.caller)
        if program and left:
            reopening.send_note(self.mailbox, left)

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @property
    def incarnation(self) -> str:
        return self.caller.incarnation

    def run(self, command: launch.Command, **options: Unpack[RunOptions]) -> Task:
        """Launches a line for bash, or an exact argv, and returns at once."""
        record, is_served = launch.start(self, command, options)
        return Task(self, record.id, record, is_served)

    def map(
        self,
        command: launch.Command,
        items: Iterable["Item"] | None = None,
        *,
        shards: int | None = None,
        jobs: int | None = None,
        max_fails: int | None = None,
        **options: Unpack[RunOptions],
    ) -> Map:
        """Launches the command for each item, or each of `shards`, with `{}` as that item. It returns at once."""
        from pitasks.tasks.mapping import mapped  # Slow to import.

        if items is not None and shards is not None:
            raise BadInput("a map runs over items or over shards", "give one of the two")
        work = mapped(command, items, shards=shards, jobs=jobs, max_fails=max_fails)
        record, is_served = launch.start(self, work, options)
        return Map(self, record.id, record, is_served)

    def agent(self, agent: str, prompt: str, **options: Unpack[AgentOptions]) -> Task:
        """Launches a subagent, and returns at once."""
        from pitasks.agents.launching import launch_agent  # Slow to import, as are the schedules below.

        record, is_served = launch_agent(self, agent, prompt, options)
        return Task(self, record.id, record, is_served)

    def task(self, id: str) -> Task:
        """A task by its whole id, from any session, or one of this session's by its name or the start of its id."""
        return handle(self, self.resolve_all(id)[0])

    def resolve_all(self, which: Tasks) -> list[str]:
        return launch.whole_ids(self, which)

    def tasks(self, *, all: bool = False) -> list[Record]:
        """The service list, in launch order. With `all`, every task of the last 7 days."""
        return tasks.history(self.broker, self.id) if all else tasks.listed(self.broker, self.caller)

    def owed(self) -> list[Task]:
        """The tasks whose results are still to come, persistent ones aside."""
        owed = (one for one in self.tasks() if one.delivers and not one.persistent and one.status != "terminal")
        return [handle(self, record.id, record) for record in owed]

    def cost(self) -> float | None:
        """US dollars that its subagents and theirs have spent, over its whole history. None if none reported any."""
        return next((info.cost for info in sessions.list_sessions(self.broker, [self.id])), None)

    def waiting(self, which: Tasks, mode: Mode = "take", *, pingable: bool = False) -> Waiting:
        """A wait that the caller acknowledges itself, once the results are in its conversation."""
        return self.waiting_for(self.resolve_all(which), mode, pingable=pingable)

    def waiting_for(self, ids: list[str], mode: Mode = "take", *, pingable: bool = False, prefix: str = "") -> Waiting:
        """The same for whole ids, with no call to the broker."""
        posts_acks = self._ends_with_this_process  # No other process can ever place its messages.
        return Waiting(self.broker, self.caller, ids, mode, pingable=pingable, posts_acks=posts_acks, prefix=prefix)

    def wait(self, tasks: Tasks | None = None, timeout: float | None = None) -> list[Result]:
        """The results, in the order given; with no tasks, of all that are owed. No message follows for them.

        On `TimeoutError` nothing is stopped and nothing counts as delivered.
        """
        ids = self.resolve_all(self.owed() if tasks is None else tasks)
        with self.waiting_for(ids) as waiting:
            results = waiting.all_results(timeout)
            ordered = [results[task_id] for task_id in ids]
            ordered = waiting.not_taken(ordered, only_owed=True) if tasks is None else ordered
            waiting.close(results.values())
        return ordered

    def as_completed(self, tasks: Tasks | None = None, timeout: float | None = None) -> Iterator[Result]:
        """Each result as its task ends. Those that you don't take arrive as messages."""
        with self.waiting(self.owed() if tasks is None else tasks) as waiting:
            for result in waiting.results(timeout):
                if tasks is not None or waiting.not_taken([result], only_owed=True):
                    waiting.ack([result])
                    yield result

    def messages(self, timeout: float | None = None) -> Iterator[Message]:
        """Each message as it comes, until `timeout` quiet seconds pass. One that you don't `ack` comes again later.

        In a session that someone else owns, this only looks at what is waiting.
        """
        with self.mailbox.reader() as reader:
            yield from reader.messages(timeout)

    def peers(self) -> list[SessionInfo]:
        """The other open sessions, which can be sent mail."""
        return peers.list_peers(self.mailbox)

    def send(self, peer: str, text: str, *, intent: Intent = "followUp", new_chain: bool = False) -> Mail:
        """Sends mail to an open session, by id or name."""
        return peers.send(self.mailbox, self.profile, peer, text, intent=intent, new_chain=new_chain)

    @cached_property
    def schedules(self) -> "Schedules":
        from pitasks.schedules.managing import Schedules

        return Schedules(self)

    def kill_all(self, origin: str = "user", *, force: bool = False) -> list[Task]:
        """Asks every running task in the list to stop, and returns them."""
        running = [record.id for record in self.tasks() if record.status == "running"]
        return [handle(self, task_id) for task_id in leases.kill(self.broker, running, origin, force=force)]

    def release(self) -> None:
        """Stops speaking for the session without closing it, as before a reload."""
        self._is_closed, self._ends_with_this_process = True, False
        self._heartbeat.owners.discard(self.caller)
        self.broker.confirm()

    def close(self, reason: str = "quit") -> None:
        """Cancels an owned session's tasks, except detached ones. A joined session is left as it is.

        Its schedules go too, unless `reason` is "resume": a host is switching to another conversation.
        """
        if self.caller.role == "owner" and not self._is_closed:
            self.release()
            end_session(self.broker, self.caller, reason)
            sessions.close_session(self.broker, self.id, incarnation=self.incarnation, force=True)
        self.broker.confirm()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # An outage here must not hide the error that is on its way out. A worker closes the session when we exit.
        with contextlib.suppress(*((BrokerDown,) if kind else ())):
            self.close()


def _choose_id(given: str | None, join: bool) -> str:
    if given is not None:
        return given
    if join:
        return settings.setting("session") or default_session_id()
    # Inside a task the setting names the launcher's session, and opening that would replace its owner.
    return (None if os.environ.get("PITASKS_TASK") else settings.setting("session")) or f"py-{new_token()}"
