"""A task's live terminal, for `pitasks attach`. The request is the viewer's size. See tasks/terminals.py."""

import contextlib
import threading
import time
from functools import partial
from typing import Annotated

import msgspec

from pitasks.records.errors import PitasksError, Refused
from pitasks.tasks.terminals import KEYS
from pitasks.workers.backlog import Backlog
from pitasks.workers.drivers.terminal import Terminal
from pitasks.workers.service_call import Call

_Cells = Annotated[int, msgspec.Meta(ge=1, le=1000)]
_Size = tuple[_Cells, _Cells]


def terminal_of(call: Call) -> Terminal:
    """Waits for its process to start, as after a set-up."""
    if not call.running().spec.tty:
        raise Refused(f"task {call.task_id} has no terminal", "launch it with <<option:tty>>")
    while not (run := call.running()).child.pid:
        if call.stream.is_broken:
            raise Refused("its viewer has left")
        time.sleep(0.01)
    assert isinstance(run.driver, Terminal)
    return run.driver


def serve(call: Call) -> None:
    terminal, viewer, loop = terminal_of(call), Backlog(), call.worker.loop
    call.on_loop(partial(terminal.add_viewer, viewer, call.request(_Size)))  # type: ignore[arg-type]
    threading.Thread(target=_obey, args=(call, terminal), daemon=True).start()
    try:
        while pieces := viewer.take(call.stream):
            for piece in pieces:
                call.stream.send(piece)
            loop.call_soon_threadsafe(terminal.catch_up, viewer)
    finally:
        loop.call_soon_threadsafe(terminal.remove_viewer, viewer)


def _obey(call: Call, terminal: Terminal) -> None:
    with contextlib.suppress(PitasksError, msgspec.DecodeError):
        for piece in call.stream:
            if piece.startswith(KEYS):
                while call.running().child.has_unwritten_input:
                    time.sleep(0.005)
                call.on_loop(partial(terminal.press, piece[1:]))
            else:
                call.on_loop(partial(terminal.resize, *msgspec.json.decode(piece, type=_Size)))
