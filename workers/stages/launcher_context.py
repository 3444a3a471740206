"""Gives a task its launcher's umask, limits and priorities, as far as this worker can."""

from collections.abc import AsyncIterator

from pitasks.workers.run_context import RunContext, stage


@stage()
def launcher_context(run: RunContext) -> None:
    run.spawner, run.stricter = run.worker.spawners.for_task(run.spec)


@stage(when=lambda run: run.stricter)
async def note_stricter(run: RunContext) -> AsyncIterator[None]:
    yield
    if run.child.status:
        run.notes.append(f"its worker allowed it less than its launcher has: {', '.join(run.stricter)}")
