"""The bridge's loop. It never blocks on Redis, so pi gets an answer whatever state the broker is in."""

import threading
from collections.abc import Callable
from typing import Any

from pitasks.agents.dispatch import Parent, can_host_async
from pitasks.hosts.pi import commands
from pitasks.hosts.pi.child import PiChildConversation
from pitasks.hosts.pi.conversation import PiConversation
from pitasks.hosts.pi.declarations import declarations
from pitasks.hosts.pi.pipe import Hello, PiEvent, Pipe
from pitasks.hosts.pi.rules import NeedsVerdict, rules_for
from pitasks.hosts.tools.calls import DECLINED, AsksAboutSetup, Call, Cancellation, NeedsConfirmation, is_child
from pitasks.hosts.tools.table import call_tool, failure
from pitasks.policy.guard.polling import PollingRule
from pitasks.records.errors import PitasksError
from pitasks.records.text import encodable, one_line

Work = Callable[[PiEvent, Cancellation], dict[str, Any]]


def serve() -> None:
    pipe = Pipe()
    events = iter(pipe)
    if not (first := next(events, None)) or not first.hello:
        return
    bridge = Bridge(pipe, first, first.hello)
    for event in events:
        if event.type == "shutdown":
            return bridge.close(event)
        bridge.handle(event)
    bridge.close(PiEvent(type="shutdown", text="died"))


class Bridge:
    def __init__(self, pipe: Pipe, first: PiEvent, hello: Hello) -> None:
        self._pipe, self._cwd, self._one_shot = pipe, hello.cwd, hello.one_shot
        self._cancellations: dict[int | None, Cancellation] = {}
        self._polling = PollingRule()
        self._conversation: PiConversation | PiChildConversation
        # A worker's children speak RPC. A pi that one of them runs from its shell has a session of its own.
        if is_child() and hello.mode == "rpc":
            self._conversation = PiChildConversation(pipe)
            pipe.reply(first, **declarations(child=True, cwd=hello.cwd))
        else:
            self._conversation = PiConversation(pipe, hello, _parent(first))
            pipe.reply(first, **declarations(child=False, one_shot=hello.one_shot, cwd=hello.cwd))
        self._conversation.hear(first)

    def handle(self, event: PiEvent) -> None:
        self._conversation.hear(event)
        match event.type:
            case "ping":
                self._pipe.send("pong")
            case "cancel" if cancellation := self._cancellations.get(event.request):
                threading.Thread(target=cancellation.cancel, daemon=True).start()
            case "tool_call":
                self._pipe.reply(event, block=self._objection(event))
            case "call":
                self._start(self._call, event)
            case "command":
                self._start(self._command, event)
            case "hold" if isinstance(self._conversation, PiConversation):
                self._start(self._conversation.hold, event)

    def close(self, event: PiEvent) -> None:
        for cancellation in list(self._cancellations.values()):
            cancellation.event.set()
        self._conversation.close(event)

    def _start(self, work: Work, event: PiEvent) -> None:
        def run() -> None:
            try:
                answer = work(event, cancellation)
            except Exception as error:
                answer = {"text": failure(error).text, "isError": True}
            del self._cancellations[event.id]
            self._pipe.reply(event, **answer)

        cancellation = self._cancellations[event.id] = Cancellation()
        threading.Thread(target=run, daemon=True).start()

    def _call(self, event: PiEvent, cancellation: Cancellation) -> dict[str, Any]:
        call = Call(
            session=self._conversation.session(),
            cwd=self._cwd,
            id=event.call,
            parent_id=event.parent,
            parent=_parent(event),
            rules=rules_for(event.limits, self._cwd),
            cancellation=cancellation,
            can_ask=event.can_ask and not is_child(),
            confirmed=event.confirmed,
            allows_setup=event.allows_setup,
        )
        try:
            reply = call_tool(event.name, event.arguments, call)
        except NeedsVerdict as needed:
            return {"gate": needed.lines}
        except AsksAboutSetup as question:
            return {"setup": str(question)}
        except NeedsConfirmation as question:
            return {"question": str(question), "text": DECLINED, "isError": True}
        if cancellation.event.is_set() and reply.waiting:
            reply.release()
            return {"text": "The call was cancelled. Its results will come as messages.", "isError": True}
        ids = self._conversation.hand_over(reply)
        return {"text": reply.text, "isError": reply.is_error, "details": reply.details, "ids": ids}

    def _command(self, event: PiEvent, cancellation: Cancellation) -> dict[str, Any]:
        try:
            call = Call(session=self._conversation.session(), cwd=self._cwd, cancellation=cancellation)
            return {"text": commands.run(event.name, event.text, call, one_shot=self._one_shot)}
        except PitasksError as error:  # For a person, and pi adds its own "Error:".
            return {"text": one_line(str(error), 1500).replace("bg_status", "/tasks"), "isError": True}
        finally:
            self._conversation.hear(PiEvent(type="changed"))

    def _objection(self, event: PiEvent) -> str | None:
        """Why a call of one of pi's own tools is turned back. `goes_on` says that the model has bg_run to turn to."""
        if event.name == "bash" and not event.parent and event.goes_on and can_host_async(event.provider):
            return self._polling.shell_call(encodable(event.text), self._cwd)
        self._polling.other_call()
        return None


def _parent(event: PiEvent) -> Parent:
    return Parent("pi", event.provider, event.model)
