"""One pi conversation and its session.

One thread takes pi's events in order, since the receiver's proofs depend on that order. Another listens for mail,
and brings the session back after an outage.
"""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec

from pitasks.agents.dispatch import Parent
from pitasks.broker import sessions, settings
from pitasks.broker.errors import BrokerDown, PitasksError, SessionEnded
from pitasks.broker.identity import Process
from pitasks.broker.records import Record
from pitasks.hosts.pi import status
from pitasks.hosts.pi.pipe import Event, Hello, Kept, Pipe
from pitasks.hosts.pi.receiving import Receiving
from pitasks.hosts.tools.calls import Cancellation, Reply
from pitasks.machine.output import one_line
from pitasks.readers import TurnReader
from pitasks.relay.actions import Boundary
from pitasks.session import Session

T = TypeVar("T")

_LOOK_SECONDS = 1.0
_BOUNDARIES = {"run_start": Boundary.RUN_START, "turn_end": Boundary.TURN_END, "run_end": Boundary.RUN_END}
_EDITS = ("edit", "write")
log = logging.getLogger("pitasks.hosts")


class Conversation:
    def __init__(self, pipe: Pipe, hello: Hello, parent: Parent) -> None:
        self.one_shot = hello.mode in ("print", "json")
        self._pipe, self._hello, self._parent = pipe, hello, parent
        self._pi = Process.of(hello.pid)
        self._session: Session | None = None
        self._receiving = Receiving(pipe, hello, one_shot=self.one_shot)
        self._in_order = ThreadPoolExecutor(1)
        self._tasks: list[Record] = []
        self._turn = TurnReader(lambda: self._tasks)
        self._turn.open()  # so that after a reload or a crash it waits for what is still pending
        self._status: str | None = None
        self._trouble: str | None = None
        self._ended_subagents: set[str] = set()
        self._has_news = threading.Event()
        self._is_closed = self._is_replaced = self._is_listening = False

    # For the bridge's loop and its calls

    def hear(self, event: Event) -> None:
        """Returns at once."""
        if event.type in _BOUNDARIES and self._trouble:
            self._pipe.reply(event)
            event = msgspec.structs.replace(event, id=None)
        if event.type in ("call", "command", "tool_call", "cancel", "ping") and not (event.placed or event.rewound):
            return
        self._later(self._hear, event)

    def session(self) -> Session:
        """Also waits for what pi said earlier, so that a woken run finds its task terminal."""
        if self._trouble and self._session:
            return self._session
        return self._later(self._open).result()

    def hand_over(self, reply: Reply, cancellation: Cancellation) -> list[str]:
        if not reply.waiting or cancellation.event.is_set():
            reply.release()
            return []
        return self._later(self._hand_over, reply).result()

    def refresh(self) -> None:
        self._later(self._look)

    def hold(self, event: Event, cancellation: Cancellation) -> dict[str, Any]:
        """Keeps a one-shot run going until there is something to wake it with, or its turn has closed."""
        with cancellation.interrupting(self._has_news.set):
            while not cancellation.event.is_set():
                self._has_news.clear()
                with contextlib.suppress(PitasksError):  # an unreadable turn holds
                    if (answer := self._later(self._release).result()) is not None:
                        return answer
                self._has_news.wait(_LOOK_SECONDS)
        return {}

    def close(self, event: Event) -> None:
        self._later(self._hear, event)
        self._later(self._leave, event).result()

    # On the thread that keeps the order

    def _later(self, step: Callable[..., T], *arguments: object) -> Future[T]:
        def run() -> T:
            try:
                return step(*arguments)
            except Exception as error:
                self._failed(error)
                raise

        return self._in_order.submit(run)

    def _hear(self, event: Event) -> None:
        boundary, offer = _BOUNDARIES.get(event.type), {}
        try:
            self._receiving.hear(event)
            if event.type == "run_start" and event.by_user:
                self._open_turn()
            if boundary and event.id is not None:
                offer = self._receiving.at(boundary)
        finally:
            if boundary:
                self._pipe.reply(event, **offer)
        if event.type == "hello" and (not self.one_shot or self._hello.kept.incarnation):
            self._listen_from_now()
            self._open()
        elif event.type == "renamed":
            self._rename(event.text)
        elif event.type == "tool_end" and event.name in _EDITS and not event.failed and not self._trouble:
            _note_edit(self._session)
        if not self._trouble and (event.placed or event.type in ("tool_end", "idle")):
            self._look()

    def _open(self) -> Session:
        if self._session:
            return self._session
        if self._is_closed:
            raise SessionEnded("this conversation has ended")
        session, kept = self._take_session(), self._hello.kept
        if session.incarnation != kept.incarnation:
            self._hello.kept = kept = Kept(session.incarnation, session.cost() or 0)
            self._pipe.send("keep", kept=msgspec.to_builtins(kept))
        self._receiving.connect(session)
        self._session, self._is_replaced = session, False
        self._listen_from_now()
        self._look()
        if not self.one_shot:
            threading.Thread(target=self._start_schedules, args=(session,), daemon=True).start()
        return session

    def _take_session(self) -> Session:
        hello = self._hello
        options: dict[str, Any] = {"name": hello.name, "program": "pi", "owner_pid": hello.pid}
        options |= {"peers": not self.one_shot, "keep": not hello.is_new}
        hello.is_new = False  # a try whose reply was lost may have opened it
        try:
            return Session(hello.session, incarnation=hello.kept.incarnation, **options)
        except SessionEnded:
            # Redis lost it, or someone closed it. But if another pi has it now, taking it back would end that one's.
            found = sessions.list_sessions(Session(hello.session, join=True).broker, [hello.session])
            if any(info.state in ("open", "away") and info.pid != hello.pid for info in found):
                self._is_replaced = True
                raise SessionEnded("this conversation is open in another program, which now has its tasks") from None
            return Session(hello.session, **options)

    def _rename(self, name: str) -> None:
        self._hello.name = name or None
        if self._session:
            self._take_session()

    def _open_turn(self) -> None:
        try:
            if self._session and not self._trouble:
                self._session.mailbox.end_chain()
                self._look()
        finally:
            self._turn.open()

    def _hand_over(self, reply: Reply) -> list[str]:
        if self._receiving.delivery:
            return reply.hand_over(self._receiving.delivery)
        reply.release()
        return []

    def _release(self) -> dict[str, Any] | None:
        """What ends a hold: an offer, or nothing. None means that it goes on."""
        if self._session is None and (self._is_replaced or not self._hello.kept.incarnation):
            return {}
        self._open()
        self._look()
        if self._receiving.has_waking():
            return self._receiving.at(Boundary.RUN_END) or None
        return None if self._turn.observe() else {}

    def _look(self) -> None:
        """Reads the list for the turn, the status line and the cost."""
        if not self._session:
            return
        self._tasks = self._session.tasks()
        if self._trouble:
            self._trouble = None
            self._pipe.notify("working again")
        awaited = self._turn.observe()
        if not self._receiving.is_busy:
            self._turn.settle()
        self._show(status.status_line(self._tasks, [] if self._receiving.is_busy else awaited))
        ended = {task.id for task in self._tasks if task.kind == "subagent" and task.outcome}
        if ended - self._ended_subagents:
            self._charge(self._session)
        self._ended_subagents = ended

    def _charge(self, session: Session) -> None:
        kept, cost = self._hello.kept, session.cost() or 0
        if cost > kept.charged:
            usage, kept.charged = status.usage_record(round(cost - kept.charged, 10)), cost
            self._pipe.send("keep", kept=msgspec.to_builtins(kept), usage=usage)

    def _show(self, line: str) -> None:
        if line != self._status:
            self._status = line
            self._pipe.send("status", text=line)

    def _failed(self, error: Exception) -> None:
        if not isinstance(error, PitasksError):
            log.error("the bridge failed", exc_info=error)
        if isinstance(error, SessionEnded) and self._session:
            self._session.release()
            self._session = None
            self._receiving.disconnect()
            return  # the listener's next try tells whether it was lost or taken
        if self._is_closed:
            return
        if not self._trouble:
            outlook = " Results will land when it is back." * isinstance(error, BrokerDown)
            self._pipe.notify(f"{one_line(str(error), 400).rstrip('.')}.{outlook}", "warning")
        self._trouble = str(error) or repr(error)
        self._show("tasks: open elsewhere" if self._is_replaced else "tasks: unavailable")

    def _leave(self, event: Event) -> None:
        reason, session = event.text, self._session
        self._is_closed = True
        if session and not self._trouble:
            with contextlib.suppress(PitasksError):
                self._charge(session)
        if reason == "reload" or self._is_replaced or not self._hello.kept.incarnation:
            return self._pipe.reply(event)
        while True:
            try:
                hello = self._hello
                options: dict[str, Any] = {"incarnation": hello.kept.incarnation, "owner_pid": hello.pid}
                (session or Session(hello.session, **options)).close(reason)
            except BrokerDown:
                # While pi lives nobody else will close it, and its tasks would run on unseen.
                if reason not in ("quit", "died") and self._pi.is_alive():
                    self._pipe.reply(event)
                    session = None
                    time.sleep(_LOOK_SECONDS)
                    continue
            except PitasksError:
                pass
            return self._pipe.reply(event)

    # On threads of their own

    def _listen_from_now(self) -> None:
        if not self._is_listening:
            self._is_listening = True
            threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        while not self._is_closed:
            with contextlib.suppress(Exception):  # reported by `_failed`
                self._listen_once()
            if self._trouble or not self._session:
                time.sleep(_LOOK_SECONDS / 4)

    def _listen_once(self) -> None:
        if self._is_replaced:
            return
        broker = (self._session or self._later(self._open).result()).broker
        failures, delivery = broker.failures, self._receiving.delivery
        try:
            count = delivery.poll(_LOOK_SECONDS) if delivery else 0
        except Exception as error:
            if delivery is self._receiving.delivery:
                self._later(self._failed, error).result()
            return
        if count:
            self._has_news.set()
            self._later(self._receiving.hear, Event(type="mail"))
        if self._trouble or failures != broker.failures or (not count and status.may_change(self._tasks)):
            self._later(self._look).result()

    def _start_schedules(self, session: Session) -> None:
        try:
            if notice := session.schedules.notice(project=self._hello.cwd):
                self._pipe.notify(one_line(notice, 400), "warning")
            if settings.config().dream:
                session.schedules.start_dreaming(project=self._hello.cwd, parent=self._parent)
        except PitasksError as error:
            self._pipe.notify(one_line(str(error), 400), "warning")


class ChildConversation:
    """A subagent's. Its worker holds the session, gives it its messages, and decides when it has settled."""

    one_shot = True

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    def hear(self, event: Event) -> None:
        if event.type in _BOUNDARIES:
            self._pipe.reply(event)
        elif event.type == "tool_end" and event.name in _EDITS and not event.failed:
            threading.Thread(target=_note_edit, args=(self.session(),), daemon=True).start()

    def session(self) -> Session:
        return Session(os.environ["PITASKS_SESSION"], join=True)

    def hand_over(self, reply: Reply, cancellation: Cancellation) -> list[str]:
        if reply.waiting:
            reply.waiting.close(() if cancellation.event.is_set() else reply.results)
        return []

    def refresh(self) -> None:
        pass

    def hold(self, event: Event, cancellation: Cancellation) -> dict[str, Any]:
        return {}

    def close(self, event: Event) -> None:
        self._pipe.reply(event)


def _note_edit(session: Session | None) -> None:
    from pitasks import subagents

    if session:
        subagents.note_edit(session)
