"""--from and --output: an earlier task's files are laid over the copy, and this one's are kept."""

import asyncio
from collections.abc import AsyncIterator

from pitasks.broker.stored import read_spec
from pitasks.records import limits
from pitasks.records.errors import PitasksError
from pitasks.records.resources import format_memory
from pitasks.records.text import encodable, plural, some_of
from pitasks.workers.run_context import RunContext, stage
from pitasks.workspaces import continuing, receiving
from pitasks.workspaces.git import some_paths
from pitasks.workspaces.outputs import keeping
from pitasks.workspaces.setup.plan import Setup


@stage(when=lambda run: run.spec.outputs)
async def expect_outputs(run: RunContext) -> AsyncIterator[None]:
    installations = read_spec(run.spec.setup, Setup).installations if run.spec.setup else []
    await asyncio.to_thread(keeping.expect, run.copy, run.spec.outputs, [one.folder for one in installations])
    yield


@stage(when=lambda run: run.spec.sources)
async def lay_sources(run: RunContext) -> AsyncIterator[None]:
    broker = run.worker.broker
    patched = await asyncio.to_thread(continuing.lay, broker, run.copy, run.spec.sources, lambda: bool(run.stopped))
    yield
    if patched:
        run.notes.append(f"it started with the changes of {some_of(patched)}, which its own patch leaves out")


@stage(when=lambda run: run.spec.outputs)
async def keep_outputs(run: RunContext) -> AsyncIterator[None]:
    earlier = await asyncio.to_thread(keeping.reports, run.copy)
    yield
    try:
        run.notes += await asyncio.to_thread(_keep, run, earlier)
    except (PitasksError, OSError) as error:
        run.notes.append(f"its outputs could not be kept: {error}")


def _keep(run: RunContext, earlier: dict[str, int]) -> list[str]:
    if receiving.is_replaced(run.worker.broker, run.state):  # They would pass for the later attempt's.
        return []
    kept, notes = keeping.keep(run.worker.broker, run.copy, earlier), []
    assert kept
    if names := sorted(output.name for output in kept.outputs):
        total = sum(output.size for output in kept.outputs)
        size = plural(total, "byte") if total < limits.KIB else format_memory(total)
        place = f", on the disk of {run.worker.plan.host}" * kept.is_on_disk
        call = receiving.call_for(run.state, "get")
        call += " (and any `paths`, `to`)" * (run.state.launched_by != "command")
        notes.append(f"{call} fetches {plural(len(names), 'output')} ({size}{place}): {some_paths(names)}")
        run.ending.outputs = list(map(encodable, names[: limits.OUTPUTS_LISTED]))
        run.ending.tests = kept.tests
    if kept.refused:
        most = f"{limits.OUTPUT_FILES:,} files, {format_memory(limits.OUTPUTS_BYTES)} or the disk's free space"
        notes.append(f"outputs past the limit of {most} were not kept: {some_paths(kept.refused)}")
    elif not names and run.child.has_started:
        notes.append(f"no file matched the outputs {some_paths(run.spec.outputs)}")
    return notes
