"""Joins the person's terminal to a task's."""

import contextlib
import os
import re
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Iterator

import msgspec

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.streams import Stream, StreamRefused, open_stream
from pitasks.records.errors import PitasksError
from pitasks.tasks.terminals import KEYS

LEAVING_KEY = "Ctrl-]"
# A program can ask the terminal to send it in either of the longer ways.
_LEAVES = re.compile(rb"\x1d|\x1b\[93;5u|\x1b\[27;5;93~")
_SWITCHES_SCREEN = re.compile(rb"\x1b\[\?(?:1049|1047|47)([hl])")
# Undoes what a program may have set: colours, the scrolling region, mouse and focus reports, and how keys are sent.
_RESET = b"\x18\x1b[0m\x1b7\x1b[r\x1b8\x1b[?1;66;1000;1002;1003;1004;1006;2004;2026l\x1b[?7;25h\x1b>\x1b[>4m\x1b[<9u"


def view(broker: Broker, task_id: str) -> bool | None:
    """True if the person has left it running, False once it has ended, and None if it ended before it was shown."""
    while (state := tasks.look_at(broker, task_id).state).phase != "started":
        if state.reason:
            return None
        time.sleep(0.05)
    with contextlib.closing(open_stream(broker, task_id, "terminal", _size())) as stream:
        try:
            drawing = stream.receive()
        except StreamRefused:
            if tasks.look_at(broker, task_id).about.options.get("tty"):
                return None
            raise
        with _raw_terminal():
            return _Viewer(stream).run(drawing)


def _size() -> list[int]:
    columns, rows = os.get_terminal_size(1)
    return [min(columns or 80, 1000), min(rows or 24, 1000)]


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # It may have closed.
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


class _Viewer:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._is_on_other_screen = self._has_left = False
        self._is_at_line_start = True
        self._alarm, self._ring = os.pipe()

    def run(self, drawing: bytes) -> bool:
        typing = threading.Thread(target=self._pass_keys_on, daemon=True)
        earlier = signal.signal(signal.SIGWINCH, lambda *_: os.write(self._ring, b"size"))
        os.write(self._ring, b"size")  # It may have changed meanwhile.
        typing.start()
        try:
            self._show(drawing)
            for piece in self._stream:
                self._show(piece)
        except PitasksError:
            if not self._has_left:
                raise
        finally:
            signal.signal(signal.SIGWINCH, earlier)
            os.close(self._ring)
            with contextlib.suppress(OSError):
                back = b"\x1b[?1049l" if self._is_on_other_screen else b"" if self._is_at_line_start else b"\r\n"
                os.write(1, _RESET + back)
        return self._has_left

    def _show(self, data: bytes) -> None:
        if switches := _SWITCHES_SCREEN.findall(data):
            self._is_on_other_screen = switches[-1] == b"h"
        self._is_at_line_start = data.endswith((b"\n", b"\x1b[1G"))
        while data:
            data = data[os.write(1, data) :]

    def _pass_keys_on(self) -> None:
        with contextlib.suppress(PitasksError), open(self._alarm, "rb", buffering=0) as alarm:
            while not self._has_left:
                if select.select([0, self._alarm], [], [])[0] != [0]:  # On macOS, poll can't watch a terminal.
                    if not alarm.read(4096):
                        return
                    self._stream.send(msgspec.json.encode(_size()))
                    continue
                typed = b""
                with contextlib.suppress(OSError):
                    typed = os.read(0, 65536)
                keys, *after_leaving = _LEAVES.split(typed, 1)
                self._has_left = bool(after_leaving or not typed)
                if keys:
                    self._stream.send(KEYS + keys)
            self._stream.finish()  # So that the last keys go out ahead of the farewell.
            self._stream.close()
