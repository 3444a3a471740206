"""What tasks changed in their workspaces: storing it, reading it and applying it."""

import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from pitasks.broker import tasks
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.workspaces import PatchSummary
from pitasks.machine.identity import this_machine
from pitasks.records.errors import BadInput, BrokerError, PitasksError, Refused
from pitasks.workspaces import diffs, objects
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.places import copies_folder

# A lost task's patch is stored by its machine's next worker, just after the outcome.
_PATIENCE_SECONDS = 5


def bring_back(broker: Broker, copy: Copy, *, is_first_try: bool = False, is_retry: bool = False) -> PatchSummary:
    """Stores a locked copy's patch and then removes it. If that can never work, stores why, and keeps it.

    The first try of a task that runs only once waits for no reply unless there is something to lose. A retry's patch
    replaces any that an earlier attempt stored late.
    """
    summary = None if is_first_try or is_retry else store.patch_summary(broker, copy.task_id)
    if summary is None or summary.problem:
        try:
            summary = _store(broker, copy, is_first_try)
        except BrokerError:
            raise
        except (PitasksError, OSError) as error:
            problem = f"{error}; its files are kept on {this_machine().host} in {copy.path}"
            summary = PatchSummary(0, problem.encode(errors="replace").decode())
            store.store_patch(broker, copy.task_id, summary)
            return summary
    copy.remove()
    return summary


def read(broker: Broker, task_id: str) -> Iterator[bytes]:
    """The patch, as `git apply` takes it. There is nothing to read if the task changed nothing."""
    return _find(broker, task_id)[0]


def _find(broker: Broker, task_id: str) -> tuple[Iterator[bytes], bool]:
    """The patch, and whether it is exact."""
    result, state, _ = tasks.look_at(broker, task_id)
    if not state.has_workspace:
        raise BadInput(f"task {task_id} has no patch: it was launched without <<option:workspace>>")
    if not result.outcome:
        raise Refused(f"task {task_id} is still {result.state}; its patch comes when it ends: pitasks wait {task_id}")
    if result.started_at is None:
        return iter(()), True
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (summary := store.patch_summary(broker, task_id)) or summary.problem:
        copy = Copy(copies_folder() / task_id)
        if copy.lock():
            return _from_copy(copy), copy.is_recorded and copy.record.snapshot.exact
        if summary:
            raise Refused(f"task {task_id} has no patch here: {summary.problem}")
        if time.monotonic() > deadline:
            raise Refused(f"the patch of task {task_id} is still on {result.host}; a worker there will store it")
        time.sleep(0.05)
    return map(zlib.decompress, store.read_patch(broker, task_id)), summary.exact


def apply(broker: Broker, task_id: str, cwd: Path) -> dict[str, str]:
    """Applies the patch whole or not at all, and returns the files that changed."""
    patch, exact = _find(broker, task_id)
    return diffs.apply(cwd, patch, exact=exact)


def _store(broker: Broker, copy: Copy, is_first_try: bool) -> PatchSummary:
    difference = copy.difference()
    if is_first_try and difference and difference.before == difference.after:
        store.post_empty_patch(broker, copy.task_id)
        return PatchSummary(0)
    summary = PatchSummary(len(difference.files()), exact=copy.record.snapshot.exact) if difference else PatchSummary(0)
    compressed = (zlib.compress(chunk, 1) for chunk in (difference.patch() if difference else ()))
    store.store_patch(broker, copy.task_id, summary, objects.within_limit(compressed, "its patch"))
    return summary


def _from_copy(copy: Copy) -> Iterator[bytes]:
    try:
        if difference := copy.difference():
            yield from difference.patch()
    finally:
        copy.unlock()
