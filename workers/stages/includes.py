"""--include: ignored files are laid over a task's copy, and taken away before its patch is made."""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

from pitasks.broker.stored import read_spec
from pitasks.workers.run_context import RunContext, stage
from pitasks.workspaces import CHUNK
from pitasks.workspaces.git import some_paths
from pitasks.workspaces.setup import includes, left_behind
from pitasks.workspaces.setup.plan import Setup


def _setup(run: RunContext) -> Setup:
    return read_spec(run.spec.setup, Setup) if run.spec.setup else Setup()


@stage(when=lambda run: run.spec.setup and _setup(run).includes and not run.is_on_launchers_machine)
async def fetch_includes(run: RunContext) -> AsyncIterator[None]:
    """Before the copy is made, which releases all that was sent for the task."""
    from pitasks.workspaces.setup import carrying  # It brings a library that most workers never need.

    included = _setup(run).includes
    assert included
    with SpooledTemporaryFile(CHUNK) as run.included:
        await asyncio.to_thread(carrying.receive, run.worker.broker, included, run.included)
        yield


@stage(when=lambda run: run.spec.setup and _setup(run).includes)
async def lay_includes(run: RunContext) -> AsyncIterator[None]:
    included, root = _setup(run).includes, run.copy.path
    assert included
    run.copy.remove_afterwards(includes.names_of(included))
    try:
        if run.is_on_launchers_machine:
            original = Path(os.fsdecode(run.copy.record.snapshot.root))
            await asyncio.to_thread(includes.lay_from, original, included, root)
        else:
            await asyncio.to_thread(includes.lay_archive, run.included, included, root)
        yield
    finally:
        await asyncio.to_thread(includes.take_away, included, root)


@stage(when=lambda run: run.spec.workspace and not run.spec.agent)
async def note_left_behind(run: RunContext) -> AsyncIterator[None]:
    yield
    if not (ignored := run.copy.record.snapshot.skipped) or run.stopped or not run.child.has_started:
        return
    is_doubtful = run.child.status or left_behind.has_skipped_something(run.log.excerpt()[0])
    if is_doubtful and (missing := left_behind.missing(ignored, run.copy.path, _setup(run).settings.exclude)):
        run.notes.append(f"its copy lacks the ignored {some_paths(missing)}, which <<option:include>> brings")
