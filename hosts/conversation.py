"""One conversation of an MCP client. With no better way in, messages ride along with tool replies."""

import contextlib
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pitasks.agents.dispatch import Parent
from pitasks.hosts.rules import HostRules
from pitasks.hosts.tools.calls import REPLY_CHARACTERS, Call, Cancellation, Reply
from pitasks.hosts.tools.table import BY_NAME, call_tool, failure
from pitasks.machine import settings
from pitasks.records.errors import PitasksError, Refused, SessionEnded
from pitasks.relay.actions import Boundary
from pitasks.relay.delivery import Delivery
from pitasks.relay.receiver import Receiver
from pitasks.session import Session

log = logging.getLogger("pitasks.hosts")


@dataclass(kw_only=True, eq=False)
class McpRequest:
    """One tool call, as the client sent it."""

    name: str
    arguments: dict[str, Any]
    id: str
    cwd: str
    can_ask: bool = False
    confirmed: bool = False
    allows_setup: bool | None = None
    room: int = REPLY_CHARACTERS  # how much of a reply the model gets to see
    meta: Mapping[str, Any] = field(default_factory=dict)
    cancellation: Cancellation = field(default_factory=Cancellation)


@dataclass
class Answer:
    """A reply that is ready to be written, and the messages that are in it."""

    text: str
    is_error: bool = False
    message_ids: list[str] = field(default_factory=list)


class McpConversation:
    """Opens its session when first used, so a client that only lists the tools starts nothing.

    `options` are for `Session`.
    """

    program: str | None = None

    def __init__(self, id: str, *, one_shot: bool = False, **options: Any) -> None:
        self.id = id
        self.one_shot = one_shot
        self.is_closed = False
        self._options = options
        self._opening = threading.Lock()
        self._opened: tuple[Session, Delivery] | None = None
        self._branch: set[str] = set()
        self._unsent: dict[McpRequest, Reply] = {}  # answered, and neither `sent` nor `lost` yet
        self._has_lost = False

    def open(self) -> tuple[Session, Delivery]:
        with self._opening:
            if self.is_closed:
                raise SessionEnded("this conversation has ended")
            if self._opened is None:
                session = Session(self.id, program=self.program or "mcp", peers=not self.one_shot, **self._options)
                self._opened = session, Delivery(session, branch=self._branch)
                self._begin(*self._opened)
            return self._opened

    def call(self, request: McpRequest) -> Reply:
        """Runs the tool. Give the reply to `answer`, or `release` it."""
        try:
            if self.one_shot and BY_NAME[request.name].lasting:
                raise Refused("this is a one-shot run, which has no schedules or peers")
            session, _ = self.open()
        except PitasksError as error:
            return failure(error)
        call = Call(
            session=session,
            cwd=request.cwd,
            id=request.id,
            parent=Parent(self.program),
            rules=self.rules(request),
            cancellation=request.cancellation,
            can_ask=request.can_ask and not self.one_shot,
            confirmed=request.confirmed,
            allows_setup=request.allows_setup,
            wakes=self.wakes(request),
            room=request.room,
        )
        return call_tool(request.name, request.arguments, call)

    def rules(self, request: McpRequest) -> HostRules:
        return HostRules()

    def pages(self, question: str) -> list[str]:
        """A question for the person, in pieces that the client shows whole."""
        return [question]

    def answer(self, request: McpRequest, reply: Reply) -> Answer:
        """The reply with all that is waiting, as far as there is room. Follow it with `sent` or `lost`."""
        answer = Answer(reply.text, reply.is_error)
        if self._opened is None:
            return answer
        delivery = self._opened[1]
        self._unsent[request] = reply
        with contextlib.suppress(SessionEnded):
            answer.message_ids = reply.hand_over(delivery)
            room = request.room - len(reply.text)
            with delivery.report() as receiver:
                oldest = receiver.held()[:1]
            fits = not oldest or len(oldest[0].text) <= room or len(reply.text) < request.room // 10
            if fits and self.takes_news(request) and (submit := delivery.boundary(Boundary.RUN_START, room=room)):
                answer.text = "\n\n".join([reply.text, "Also new:", *(message.text for message in submit.messages)])
                answer.message_ids += submit.ids
            with delivery.report() as receiver:
                if waiting := len(receiver.held()):
                    answer.text += f"\n\nMore messages are waiting ({waiting}). Call bg_status to get them."
        return answer

    def takes_news(self, request: McpRequest) -> bool:
        """Whether waiting messages may ride along with the reply."""
        return True

    def sent(self, request: McpRequest, answer: Answer) -> None:
        """With no transcript to check, a written reply is the placement."""
        self.placed(answer.message_ids)
        self._finish(request)

    def lost(self, request: McpRequest, answer: Answer) -> None:
        """The client cancelled the call before its answer was written, so the messages in it must go again."""
        self._has_lost = True
        self._finish(request)

    def _finish(self, request: McpRequest) -> None:
        self._unsent.pop(request, None)
        if self._has_lost:
            with self._report() as receiver:
                if not self._unsent:  # or what another answer holds would count as dropped too
                    self._has_lost = False
                    receiver.passed(self._branch)

    def placed(self, ids: Iterable[str]) -> None:
        if new := set(ids):
            with self._report() as receiver:
                self._branch |= new
                receiver.shown(self._branch)

    @contextlib.contextmanager
    def _report(self) -> Iterator[Receiver]:
        """The session's receiver, or until that is open an empty one."""
        report = self._opened[1].report() if self._opened else contextlib.nullcontext(Receiver(()))
        with contextlib.suppress(SessionEnded), report as receiver:
            yield receiver

    def wakes(self, request: McpRequest) -> bool:
        """Whether a result would reach this caller after it had ended its turn."""
        return False

    def close(self, reason: str = "quit") -> None:
        """Cancels an owned session's tasks. If Redis is away, a worker does that once this host has gone."""
        with self._opening:
            self.is_closed = True
        if self._opened:
            with contextlib.suppress(PitasksError):
                self._end(self._opened[0], reason)
                self._opened[1].close()

    def _end(self, session: Session, reason: str) -> None:
        session.close(reason)

    def _begin(self, session: Session, delivery: Delivery) -> None:
        """Called once, when the session has been opened."""
        if self.program and not self.one_shot and settings.config().dream:
            try:
                session.schedules.start_dreaming(parent=Parent(self.program))
            except PitasksError as error:
                log.warning("dreaming is off: %s", error)


class ChildConversation(McpConversation):
    """A subagent's. Its worker holds the session, and gives it its messages between turns."""

    def __init__(self, id: str, program: str | None) -> None:
        super().__init__(id, one_shot=True, join=True)
        self.program = program

    def answer(self, request: McpRequest, reply: Reply) -> Answer:
        self._unsent[request] = reply
        return Answer(reply.text, reply.is_error)

    def sent(self, request: McpRequest, answer: Answer) -> None:
        reply = self._unsent.pop(request)
        if reply.waiting:
            reply.waiting.close(reply.results)

    def lost(self, request: McpRequest, answer: Answer) -> None:
        self._unsent.pop(request).release()

    def wakes(self, request: McpRequest) -> bool:
        return True
