"""Holds a task's output to the pace of the launcher that reads it."""

from collections.abc import AsyncIterator

from pitasks.workers.pipe import PIPES, Pipe
from pitasks.workers.run_context import RunContext, stage


@stage(when=lambda run: run.spec.piped)
async def pipe(run: RunContext) -> AsyncIterator[None]:
    PIPES[run] = held = Pipe(run)
    run.log.tee = held.on_output
    try:
        yield
    finally:
        del PIPES[run], run.log.tee
        held.detach()
