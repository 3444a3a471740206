"""A process that runs for a task before its command, in its shell and under its limits. A stop ends it."""

import copy
from collections import deque
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from pitasks.machine.spawn import shell_argv
from pitasks.records.logs import Channel
from pitasks.records.sandbox import Sandbox
from pitasks.records.text import LineCleaner
from pitasks.workers.child import Child
from pitasks.workers.run_context import RunContext
from pitasks.workers.stages.host_shell import host_shell
from pitasks.workers.stages.sandbox import enter_sandbox
from pitasks.workers.stopping import stop_processes

_KEPT_LINES = 60


class Exit(NamedTuple):
    status: int  # the exit code, or minus the signal
    last_lines: list[str]


def log_aside(run: RunContext, label: str, text: str) -> None:
    run.log.write_aside("".join(f"[{label}] {line}\n" for line in text.split("\n")).encode(errors="replace"))


async def run_aside(
    run: RunContext, label: str, line: str, cwd: bytes, environment: dict[bytes, bytes], sandbox: Sandbox | None
) -> Exit | None:
    """Each line of its output is logged under the label. None if the task was stopped."""
    cleaner, last_lines = LineCleaner(), deque[str](maxlen=_KEPT_LINES)

    def show(text: str) -> None:
        if text:
            last_lines.extend(text.removesuffix("\n").split("\n"))
            log_aside(run, label, text.removesuffix("\n"))

    def on_output(channel: Channel, data: bytes) -> None:
        show(cleaner.feed(data))

    side = copy.copy(run)
    side.spec = replace(run.spec, line=line.encode(), argv=None, agent=None, keep_daemons=False)
    side.cwd, side.environment, side.sandbox, side.notes = cwd, environment | {b"PWD": cwd}, sandbox, []
    side.argv = shell_argv(line.encode(), environment)
    side.child = child = Child(run.worker.loop, run.changed.notify, lambda: None)
    log_aside(run, label, f"$ {line}")
    async with AsyncExitStack() as entered:
        entered.callback(child.close)
        for stage in (host_shell, enter_sandbox):
            if stage.applies(side) and (manager := stage.begin(side)):
                await entered.enter_async_context(manager)
        spawn = partial(side.spawner.spawn, run.mark, side.argv, cwd, side.environment)
        child.start(spawn, on_output, split=False, stdin=False)
        child.watch_for_exit()
        while child.status is None and not run.stopped:
            await run.changed
        side.stopped = run.stopped = run.stopped or side.stopped  # Its sandbox may have failed to start.
        side.grace = run.grace
        await stop_processes(side)
    show(cleaner.finish())
    return None if run.stopped or child.status is None else Exit(child.status, list(last_lines))
