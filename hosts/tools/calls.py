"""What a host gives a tool, and what it gets back."""

import os
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pitasks.agents.dispatch import Parent, is_subagent
from pitasks.hosts.rules import HostRules
from pitasks.records.errors import BadInput, PitasksError
from pitasks.records.results import Result
from pitasks.relay.delivery import Delivery
from pitasks.relay.waiting import Waiting
from pitasks.session import Session

# Hosts cut a longer reply, or move it to a file. What does not fit is left for the next wait, or comes as a message.
REPLY_CHARACTERS = 40_000


def is_child() -> bool:
    """Whether the host is a subagent, with the session that its worker made for it."""
    return is_subagent() and "PITASKS_SESSION" in os.environ


class Cancellation:
    """Lets the host end a blocked call from another thread."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self._interrupt: Callable[[], object] | None = None

    def cancel(self) -> None:
        self.event.set()
        if interrupt := self._interrupt:
            interrupt()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        self._interrupt = interrupt
        try:
            if self.event.is_set():
                interrupt()
            yield
        finally:
            self._interrupt = None


@dataclass(kw_only=True)
class Call:
    """One tool call's circumstances."""

    session: Session
    cwd: str
    id: str = ""
    parent_id: str | None = None  # the call that made this one, if it is nested
    parent: Parent = field(default_factory=Parent)
    rules: HostRules = field(default_factory=HostRules)
    cancellation: Cancellation = field(default_factory=Cancellation)
    can_ask: bool = False  # a person is there to answer `NeedsConfirmation`
    confirmed: bool = False  # and has said yes to this call
    allows_setup: bool | None = None  # their answer to `AsksAboutSetup`
    wakes: bool = True  # a result reaches a model that has ended its turn
    room: int = REPLY_CHARACTERS


@dataclass
class Reply:
    """A tool's answer. The text of a wait holds results, which stay reserved until `hand_over` or `release`."""

    text: str
    is_error: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    waiting: Waiting | None = None

    def hand_over(self, delivery: Delivery) -> list[str]:
        """Returns the ids of the messages that this stands for. They are acknowledged when the branch shows them."""
        try:
            return delivery.replied(self.waiting, self.results) if self.waiting else []
        finally:
            self.release()

    def release(self) -> None:
        """For a reply that will not be sent. Its results come as messages after all."""
        if self.waiting:
            self.waiting.close()


class NeedsConfirmation(PitasksError):
    """Nothing was done. Ask the person this question; then call again with `confirmed`, or reply with `DECLINED`."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.args = (text,)  # It holds a command, in which nothing is markup.


class AsksAboutSetup(NeedsConfirmation):
    """Call again with `allows_setup`, whatever the answer, since the task may run without its set-up."""


def question(what: str, reasons: str, shown: str) -> str:
    # Not `clean`: what a terminal would be left showing could hide a part of the command.
    text = f"Allow this {what}? {reasons}.\n\n{shown}"
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def as_typed(call: Call, command: str, options: Mapping[str, Any]) -> str:
    """The line with which the host's own shell would do the same, since a directory or a variable can change all."""
    before = []
    if (cwd := options["cwd"]) != call.cwd:
        before.append(f"cd {shlex.quote(os.path.expanduser(cwd))}")
    for name, value in (options.get("env") or {}).items():
        if not (name.isascii() and name.isidentifier()):
            raise BadInput(f"bad environment variable {name[:40]!r}: use letters, digits and _")
        before.append(f"export {name}={shlex.quote(value)}")
    return " && ".join([*before, command])


DECLINED = "Error: the user did not allow this command, so it was not run. Don't try another way round; ask them."
