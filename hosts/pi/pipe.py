"""The bridge's end of the pipe: JSON lines, and what the extension says in them."""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from pitasks.hosts.pi.rules import Limits
from pitasks.relay.actions import Boundary

_BOUNDARIES = {"run_start": Boundary.RUN_START, "turn_end": Boundary.TURN_END, "run_end": Boundary.RUN_END}


class Kept(Struct, frozen=True, rename="camel"):
    """What the extension remembers for the next bridge of the same conversation."""

    incarnation: str | None = None
    charged: float = 0  # the part of the session's cost that pi's total already has


class Hello(Struct, kw_only=True, rename="camel"):
    session: str
    name: str | None = None
    cwd: str
    mode: str
    pid: int
    is_new: bool  # False after a reload, or in place of a bridge that died
    is_busy: bool
    kept: Kept
    in_hand: set[str]  # messages that pi has taken, and may not have appended yet

    @property
    def one_shot(self) -> bool:
        return self.mode in ("print", "json")


class PiEvent(Struct, kw_only=True, rename="camel"):
    """One line from the extension. One with an `id` gets one reply."""

    type: str
    id: int | None = None
    hello: Hello | None = None
    # Every line says which messages have become entries. With `rewound` they are all that the branch has.
    placed: list[str] = []
    rewound: bool = False
    provider: str | None = None
    model: str | None = None
    # The rest depends on the type.
    name: str = ""
    text: str = ""
    arguments: Any = None
    limits: Limits | None = None
    call: str = ""
    parent: str | None = None
    request: int = 0
    ids: list[str] = []
    can_ask: bool = False
    confirmed: bool = False
    allows_setup: bool | None = None
    by_user: bool = False
    goes_on: bool = False
    failed: bool = False
    aborted: bool = False

    @property
    def boundary(self) -> Boundary | None:
        return _BOUNDARIES.get(self.type)

    @property
    def is_edit(self) -> bool:
        return self.type == "tool_end" and self.name in ("edit", "write") and not self.failed


class Pipe:
    def __init__(self) -> None:
        # A stray print, or a program that we start, must not write into the pipe.
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[PiEvent]:
        for line in sys.stdin.buffer:
            if line.endswith(b"\n"):
                # Not msgspec's parser: it refuses the lone surrogates that JavaScript strings can hold.
                yield msgspec.convert(json.loads(line), PiEvent)

    def send(self, type: str, **fields: object) -> None:
        line = json.dumps({"type": type, **fields}).encode() + b"\n"
        with self._lock, contextlib.suppress(OSError):  # pi has gone, which the reader will see
            self._out.write(line)
            self._out.flush()

    def reply(self, event: PiEvent, **fields: object) -> None:
        if event.id is not None:
            self.send("reply", id=event.id, **fields)

    def notify(self, text: str, level: str = "info") -> None:
        self.send("notify", text=f"pitasks: {text}", level=level)
