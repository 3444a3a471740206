"""What tasks changed in their workspaces: storing it, reading it and applying it."""

import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from pitasks.broker import tasks
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.shelf import mark_applied
from pitasks.broker.tasks import Details
from pitasks.broker.workspaces import PatchSummary
from pitasks.machine.identity import this_machine
from pitasks.records.errors import BadInput, BrokerError, PitasksError, Refused
from pitasks.workspaces import CHUNK, branching, diffs, launches, objects, shelf
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.diffs import Difference
from pitasks.workspaces.git import GitError, one_a_line, some_paths
from pitasks.workspaces.outputs import keeping
from pitasks.workspaces.places import copies_folder
from pitasks.workspaces.project import Project
from pitasks.workspaces.replacing import Review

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
            keeping.keep(broker, copy)  # if its worker died before it could
            summary = _store(broker, copy, is_first_try)
        except BrokerError:
            raise
        except (PitasksError, OSError) as error:
            problem = f"{error}; its files are kept on {this_machine().host} in {copy.path}"
            summary = PatchSummary(0, problem.encode(errors="replace").decode())
            store.store_summary(broker, copy.task_id, summary)
            return summary
    copy.remove()
    return summary


def read(broker: Broker, task_id: str) -> Iterator[bytes]:
    """The patch, as `git apply` takes it. There is nothing to read if the task changed nothing."""
    return _find(broker, tasks.look_at(broker, task_id))[0]


def _find(broker: Broker, details: Details) -> tuple[Iterator[bytes], PatchSummary]:
    shelf.check_ended(details, "patch")
    result, task_id = details.result, details.result.id
    if result.started_at is None:
        return iter(()), PatchSummary(0)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (summary := store.patch_summary(broker, task_id)) or summary.problem:
        copy = Copy(copies_folder() / task_id)
        if copy.lock():
            exact = copy.is_recorded and copy.record.snapshot.exact
            return _from_copy(copy), PatchSummary(0, "it is not stored, so its commits can't be read", exact)
        if summary:
            raise Refused(f"task {task_id} has no patch here: {summary.problem}")
        if time.monotonic() > deadline:
            raise Refused(f"the patch of task {task_id} is still on {result.host}; a worker there will store it")
        time.sleep(0.05)
    return _inflated(shelf.read(broker, task_id, shelf.Span("patch")) if summary.files else ()), summary


def apply(
    broker: Broker,
    task_id: str,
    cwd: Path,
    *,
    three_way: bool = False,
    branch: str | None = None,
    review: Review | None = None,
) -> dict[str, str]:
    """Applies the patch whole or not at all, and returns the files that changed."""
    if three_way and branch is not None:
        raise BadInput("a branch starts where the task did, so it has no conflicts to mark", "ask for one of the two")
    patch, summary = _find(broker, details := tasks.look_at(broker, task_id))
    if branch is None:
        remember = partial(launches.remember_applied, task_id)
        files = diffs.apply(cwd, patch, exact=summary.exact, three_way=three_way, review=review, remember=remember)
    elif summary.problem or not (summary.exact or summary == PatchSummary(0)):
        why = summary.problem or "an earlier version of pitasks stored it, without its commits"
        raise Refused(f"the patch of task {task_id} can't be a branch: {why}", "apply it to your files")
    else:
        if review:
            review([])
        launch = launches.recall(details.state.group or task_id)
        earlier = [read(broker, source) for source in (launch.sources if launch else ())]
        subject = f"Changes that task {task_id} left uncommitted\n\n{details.result.name}"
        files = branching.make(broker, Project.around(cwd), branch, task_id, summary, [*earlier, patch], subject)
    with suppress(BrokerError):  # The files have changed all the same.
        broker.run(mark_applied(id=task_id))
    return files


def _store(broker: Broker, copy: Copy, is_first_try: bool) -> PatchSummary:
    difference, snapshot = copy.difference(), copy.record.snapshot
    files = difference.files() if difference else {}
    head = _store_commits(broker, copy) if difference and snapshot.exact else None
    if is_first_try and difference and not (files or head):
        store.post_empty_patch(broker, copy.task_id)
        return PatchSummary(0)
    if difference and files:
        _write_patch(copy, difference, files)
        shelf.offer(broker, copy.task_id, "patch")
    summary = PatchSummary(len(files), None, snapshot.exact, snapshot.head, head) if difference else PatchSummary(0)
    store.store_summary(broker, copy.task_id, summary)
    return summary


def _store_commits(broker: Broker, copy: Copy) -> str | None:
    """Returns the last of them. A task that has broken its repository still has its patch."""
    with suppress(GitError):
        if found := copy.commits():
            (git, head), base = found, copy.record.snapshot.head
            wanted = one_a_line([head, *[f"^{base}"] * bool(base)])
            with (
                shelf.writing(copy.task_id, "commits") as file,
                git.streaming("pack-objects", "--revs", "--stdout", "--quiet", stdin=[wanted]) as pack,
            ):
                file.writelines(iter(lambda: pack.read(CHUNK), b""))
            shelf.offer(broker, copy.task_id, "commits")
            return head
    return None


def _write_patch(copy: Copy, difference: Difference, files: dict[str, str]) -> None:
    sizes = {name: os.lstat(copy.path / name).st_size for name, letter in files.items() if letter != "D"}
    largest = some_paths(sorted(sizes, key=sizes.__getitem__, reverse=True)[:3])
    too_big = PitasksError(
        f"its patch is over the limit of {objects.MAX_TRANSFER >> 20} MiB. Its largest files are {largest}: "
        "have git ignore those, and keep them with <<option:output>>"
    )
    if sum(sizes.values()) > objects.MAX_TRANSFER:  # Git would take long, and hold each file in memory.
        packed = objects.sizes(difference.git, difference.git.run("rev-list", "--objects", difference.after))
        if sum(packed[name] for name in sizes if files[name] == "A") > objects.MAX_TRANSFER:
            raise too_big
    with shelf.writing(copy.task_id, "patch") as file:
        for chunk in difference.patch():
            file.write(zlib.compress(chunk, 1))
            if file.tell() > objects.MAX_TRANSFER:
                raise too_big


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A patch is compressed a piece at a time, and the pieces lie end to end."""
    piece = zlib.decompressobj()
    for chunk in chunks:
        while chunk:
            yield piece.decompress(chunk, 2 * CHUNK)
            chunk = piece.unused_data if piece.eof else piece.unconsumed_tail
            piece = zlib.decompressobj() if piece.eof else piece


def _from_copy(copy: Copy) -> Iterator[bytes]:
    try:
        if difference := copy.difference():
            yield from difference.patch()
    finally:
        copy.unlock()
