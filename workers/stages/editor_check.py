"""Stops a shell task that has opened a terminal editor, which would wait for keys for ever."""

import contextlib

from pitasks.broker.stored import Stop
from pitasks.machine.editors import NO_TERMINAL, TAKES_THE_SCREEN, needs_terminal
from pitasks.workers.run_context import RunContext, stage

# An editor that sees the end of its input leaves by itself, and sooner.
_PATIENCE_SECONDS = 1.0


@stage(when=lambda run: run.spec.agent is None and not run.spec.stdin)
def editor_check(run: RunContext) -> None:
    is_due = False

    def on_output(data: bytes) -> None:
        nonlocal is_due
        if not is_due and TAKES_THE_SCREEN.search(data):
            is_due = True
            run.worker.loop.call_later(_PATIENCE_SECONDS, check)

    def check() -> None:
        nonlocal is_due
        is_due = False
        if not run.child.is_closed and (editor := _editor_under(run.child.pid)):
            run.stop(Stop("failed", why=f"it opened the editor {editor}, and {NO_TERMINAL}"))

    run.log.listeners.append(on_output)


def _editor_under(pid: int) -> str | None:
    import psutil

    with contextlib.suppress(psutil.Error):
        main = psutil.Process(pid)
        for process in (main, *main.children(recursive=True)):
            if needs_terminal(process.cmdline()):
                return process.name()
    return None
