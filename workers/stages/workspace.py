"""--workspace: the task runs in a copy of its launcher's working tree, and its changes are stored as a patch."""

import asyncio
import os
import re
from collections.abc import AsyncIterator

from pitasks.broker.stored import read_spec
from pitasks.workers.run_context import RunContext, stage
from pitasks.workspaces import receiving
from pitasks.workspaces.git import REPOSITORY_VARIABLES, some_paths
from pitasks.workspaces.setup.plan import Setup

# Ignored files that nobody runs a task for.
_BY_PRODUCT = re.compile(rb"(^|/)(\.[^/]*|__pycache__|node_modules|venv|[^/]*\.(egg-info|pyc|o|d))/?$")


@stage(when=lambda run: run.spec.workspace)
async def workspace(run: RunContext) -> AsyncIterator[None]:
    broker, worker = run.worker.broker, run.worker.plan.name
    copy, cwd = await asyncio.to_thread(receiving.enter, broker, worker, run.state, run.spec, lambda: bool(run.stopped))
    run.copy = copy
    run.cwd = run.environment[b"PWD"] = os.fsencode(cwd)
    run.environment[b"PITASKS_WORKSPACE"] = bytes(copy.path)
    for name in REPOSITORY_VARIABLES:
        run.environment.pop(os.fsencode(name), None)
    earlier = copy.contents.ignored()
    try:
        yield
    finally:
        note, run.ending.changed_files = await asyncio.to_thread(receiving.leave, broker, run.state, copy)
        run.notes.append(note)
    made = sorted(os.fsdecode(path) for path in copy.contents.ignored() - earlier if not _BY_PRODUCT.search(path))
    if made and run.child.status == 0 and not run.spec.outputs and _are_commands_own(run):
        run.notes.append(f"it made the ignored {some_paths(made)}, which <<option:output>> would keep")


def _are_commands_own(run: RunContext) -> bool:
    """Whether a new ignored file can only be the work of a shell command."""
    setup = read_spec(run.spec.setup, Setup) if run.spec.setup else Setup()
    return not (run.spec.agent or run.spec.sources or setup.includes or setup.settings.setup)
