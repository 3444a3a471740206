"""Runs a shell task on a terminal of its own, and keeps the screen that its output draws."""

import asyncio
import os
import termios
import time
from collections import deque
from collections.abc import AsyncIterator
from importlib import import_module
from typing import TYPE_CHECKING

from pitasks.records import limits
from pitasks.records.errors import Refused
from pitasks.records.logs import Channel
from pitasks.records.results import Ending
from pitasks.records.states import Reason
from pitasks.records.text import for_model
from pitasks.workers.backlog import Backlog
from pitasks.workers.driver import Driver
from pitasks.workers.run_context import RunContext, stage

if TYPE_CHECKING:
    from pitasks.workers.screen import Screen

_END_OF_INPUT = b"\x04"
_ESCAPE = b"\x1b"
# A program tells the Esc key from the start of another key's code by the pause after it.
_AFTER_ESCAPE_SECONDS = 0.15
_MOST_BEHIND_BYTES = limits.MIB
_IUTF8 = 0x4000  # On both Linux and macOS. Backspace then erases a whole character.


@stage(when=lambda run: run.spec.tty)
async def terminal(run: RunContext) -> AsyncIterator[None]:
    await asyncio.to_thread(import_module, "pitasks.workers.screen")
    run.driver = driver = Terminal(run)
    try:
        yield
    finally:
        driver.close()


class Terminal(Driver):
    """All of its methods are for the event loop."""

    def __init__(self, run: RunContext) -> None:
        from pitasks.workers.screen import Screen

        super().__init__(run.child, run.log)
        self._run = run
        self._screen = Screen(*limits.TERMINAL_SIZE, self._reply)
        self._ours, self._theirs = run.child.terminal = os.openpty()
        settings = termios.tcgetattr(self._theirs)
        settings[0] |= _IUTF8
        termios.tcsetattr(self._theirs, termios.TCSANOW, settings)
        self.is_closed = False
        self.resize(*limits.TERMINAL_SIZE)
        self.active_at = time.monotonic()
        self._viewers: set[Backlog] = set()
        # Viewers that fell behind. Each is drawn anew once it has caught up.
        self._behind: set[Backlog] = set()
        self._untyped: deque[bytes] = deque()

    def on_start(self) -> None:
        os.close(self._theirs)

    def on_output(self, channel: Channel, data: bytes) -> None:
        super().on_output(channel, data)
        self.active_at = time.monotonic()
        self._screen.feed(data)
        for viewer in self._viewers - self._behind:
            viewer.add(b"", data)
            if viewer.size > _MOST_BEHIND_BYTES:
                self._behind.add(viewer)

    def on_input(self, data: bytes) -> None:
        self._untyped.append(data or _END_OF_INPUT)
        if len(self._untyped) == 1:
            self._type_on()

    def _type_on(self) -> None:
        """An Esc stays at the head of the line during its pause, as an empty entry."""
        while self._untyped and not self.is_closed:
            data, self.active_at = self._untyped[0], time.monotonic()
            self.press(self._screen.as_typed(data))
            if data == _ESCAPE:
                self._untyped[0] = b""
                self._run.worker.loop.call_later(_AFTER_ESCAPE_SECONDS, self._type_on)
                return
            self._untyped.popleft()

    def press(self, keys: bytes) -> None:
        if keys:
            self._child.write(keys)

    def _reply(self, answer: bytes) -> None:
        if not (self._viewers or self._child.has_unwritten_input):  # A viewer's own terminal answers.
            self.press(answer)

    def resize(self, columns: int, rows: int) -> None:
        if not self.is_closed:
            self._screen.resize(columns, rows)
            termios.tcsetwinsize(self._ours, (rows, columns))

    def open_screen(self) -> "Screen":
        if self.is_closed:
            raise Refused(f"task {self._run.id} has ended")
        return self._screen

    def add_viewer(self, viewer: Backlog, size: tuple[int, int]) -> None:
        self.open_screen()
        self.resize(*size)
        self._viewers.add(viewer)
        self._draw(viewer)

    def catch_up(self, viewer: Backlog) -> None:
        if viewer in self._behind and not self.is_closed:
            self._behind.discard(viewer)
            self._draw(viewer, first=b"\x18\x1b[0m\x1b[?1049l\x1b[H\x1b[2J")

    def _draw(self, viewer: Backlog, first: bytes = b"") -> None:
        drawing = first + self._screen.drawing()
        for at in range(0, len(drawing), 64 * limits.KIB):
            viewer.add(b"", drawing[at : at + 64 * limits.KIB])

    def remove_viewer(self, viewer: Backlog) -> None:
        viewer.end()
        self._viewers.discard(viewer)
        self._behind.discard(viewer)
        if not self._viewers:
            self.resize(*limits.TERMINAL_SIZE)

    def conclude(self, reason: Reason, ending: Ending) -> Reason:
        """Its output is what the terminal was left with, if that fits. Otherwise it is cut from the log, as usual."""
        shown = for_model(self._screen.with_history())
        if len(shown.encode()) < limits.OUTPUT_BYTES:
            ending.output, ending.dropped_bytes = shown and f"{shown}\n", 0
        return reason

    def close(self) -> None:
        for viewer in list(self._viewers):
            self.catch_up(viewer)
            viewer.end()
        self.is_closed = True
        self._screen.close()
        os.close(self._ours)
        if not self._child.pid:
            os.close(self._theirs)
