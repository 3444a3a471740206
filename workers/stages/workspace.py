"""--workspace: the task runs in a copy of its launcher's working tree, and its changes are stored as a patch."""

import asyncio
import os
from collections.abc import AsyncIterator

from pitasks.workers.run_context import RunContext, stage
from pitasks.workspaces import receiving
from pitasks.workspaces.git import REPOSITORY_VARIABLES


@stage(when=lambda run: run.spec.workspace)
async def workspace(run: RunContext) -> AsyncIterator[None]:
    broker, worker = run.worker.broker, run.worker.plan.name
    copy, cwd = await asyncio.to_thread(receiving.enter, broker, worker, run.state, run.spec, lambda: bool(run.stopped))
    run.copy = copy
    run.cwd = run.environment[b"PWD"] = os.fsencode(cwd)
    run.environment[b"PITASKS_WORKSPACE"] = bytes(copy.path)
    for name in REPOSITORY_VARIABLES:
        run.environment.pop(os.fsencode(name), None)
    try:
        yield
    finally:
        note, run.ending.changed_files = await asyncio.to_thread(receiving.leave, broker, run.state, copy)
        run.notes.append(note)
