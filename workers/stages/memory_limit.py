"""--max-memory. No quota that needs no privileges covers a whole tree of processes, so the tree is measured."""

import asyncio
import time
from collections.abc import AsyncIterator

from pitasks.broker.stored import Stop
from pitasks.machine.processes import memory_used
from pitasks.records.resources import format_memory
from pitasks.workers.run_context import RunContext, stage
from pitasks.workers.stopping import target_of

_LOOK_SECONDS = 0.1
# One search of the process table serves them all.
_watched: set[RunContext] = set()
_watch: asyncio.Task[None] | None = None


@stage(when=lambda run: run.spec.max_memory)
async def memory_limit(run: RunContext) -> AsyncIterator[None]:
    global _watch
    _watched.add(run)
    if _watch is None or _watch.done():
        _watch = run.worker.loop.create_task(_stop_the_greedy())
    try:
        yield
    finally:
        _watched.remove(run)


async def _stop_the_greedy() -> None:
    pause = _LOOK_SECONDS
    while _watched:
        await asyncio.sleep(pause)
        began, runs = time.monotonic(), [run for run in _watched if run.child.pid and not run.stopped]
        targets = [target_of(run) for run in runs]
        try:
            sizes = await asyncio.to_thread(memory_used, targets)
        except RuntimeError:  # At `ulimit -u` there is no thread to be had.
            sizes = memory_used(targets)
        for run, used in zip(runs, sizes, strict=True):
            run.child.peak_memory = max(run.child.peak_memory or 0, used) or None
            if used > (most := run.spec.max_memory or 0):
                why = f"it used {format_memory(used)} of memory, over its limit of {format_memory(most)}"
                run.stop(Stop("failed", why=why), grace=0)  # Given time to tidy up, it would go on growing.
        pause = max(_LOOK_SECONDS, 4 * (time.monotonic() - began))
