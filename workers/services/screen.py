"""A task's screen, as text. If the request is true, it first lets the program answer what was just typed."""

import time

from pitasks.workers.service_call import Call
from pitasks.workers.services.terminal import terminal_of

_QUIET_SECONDS = 0.25
_LONGEST_SECONDS = 3.0


def serve(call: Call) -> None:
    began, terminal = time.monotonic(), terminal_of(call)
    while call.request(bool) and time.monotonic() < min(
        max(began, terminal.active_at) + _QUIET_SECONDS, began + _LONGEST_SECONDS
    ):
        time.sleep(0.02)
    call.stream.write(call.on_loop(lambda: terminal.open_screen().text()).encode())
