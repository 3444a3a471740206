"""A workspace round a task's run: its copy before, and its patch after. Both block, so call them in a thread."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pitasks.broker import tasks
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.stored import Spec, TaskState, read_spec
from pitasks.broker.workspaces import Pack, PatchSummary, Want
from pitasks.machine import settings
from pitasks.machine.files import remove_path
from pitasks.machine.identity import this_machine
from pitasks.records.errors import BrokerDown, BrokerError, PitasksError
from pitasks.records.text import plural
from pitasks.workspaces import format1, format_of, patches, places, pool, shelf
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.git import GitError
from pitasks.workspaces.objects import ObjectStore
from pitasks.workspaces.project import tidy_projects
from pitasks.workspaces.snapshot import Snapshot

# How long a task waits for someone to start sending what this machine lacks.
WANT_SECONDS = 10.0


def local_stores() -> dict[str, ObjectStore]:
    return {name: ObjectStore(settings.state_dir() / "workspaces" / "objects", name) for name in ("sha1", "sha256")}


def held_trees() -> list[str]:
    """Latest first."""
    used = {tree: when for local in local_stores().values() for tree, when in local.offered().items()}
    return sorted(used, key=used.__getitem__, reverse=True)


def make_offer(broker: Broker, worker: str) -> None:
    with suppress(BrokerError):  # a full Redis needn't stop a task
        store.offer(broker, worker, [*held_trees(), *pool.keys()])


def tidy() -> None:
    for copy in map(Copy, pool.surplus()):
        copy.drop_if_free()
    for place in filter(places.is_ours, {places.copies_folder().parent, *places.candidates()}):
        for path in (place / "spares", *place.glob("trash/*")):  # Format 1 kept spares.
            with suppress(OSError):
                remove_path(path)
    tidy_projects()
    shelf.drop_expired(shelf.folder())
    for local in local_stores().values():
        if local.path.exists():
            with local.locked():
                local.tidy(borrowed=any(Copy.all()))


def enter(broker: Broker, worker: str, task: TaskState, spec: Spec, stopped: Callable[[], bool]) -> tuple[Copy, Path]:
    """Checks out the task's copy, and finds its directory there. Raises PitasksError if the task can't start."""
    snapshot = read_spec(spec.workspace, Snapshot)
    # A daemon would go on working in a copy that another task had taken.
    key = None if snapshot.fresh or spec.keep_daemons else pool.key_of(spec.machine, snapshot.root, spec.sandboxes)
    copy = at_origin = None
    try:
        _give_up_earlier_attempt(task.id, stopped)
        at_origin = _objects_at_origin(snapshot) if spec.machine == this_machine().id else None
        objects = at_origin or _fill_store(broker, worker, task, spec, snapshot, stopped)
        copy = Copy(settings.private_dir("workspaces", "copies") / task.id)
        copy.claim(snapshot, places.for_copies(), key, is_local=bool(at_origin))
        directory = copy.check_out(objects)
    except (PitasksError, OSError) as error:
        with suppress(PitasksError, OSError):
            if not is_replaced(broker, task):
                store.store_summary(broker, task.id, PatchSummary(0))
        with suppress(OSError):
            if copy:
                copy.drop()
            if isinstance(error, GitError) and not at_origin:  # If the store is damaged, the next launch sends all.
                (local := local_stores()[snapshot.object_format]).forget(local.used())
        raise PitasksError(f"can't make its workspace: {error}") from None
    if key and not copy.is_warm:
        make_offer(broker, worker)
    return copy, directory


def _give_up_earlier_attempt(task_id: str, stopped: Callable[[], bool]) -> None:
    while (earlier := Copy(places.copies_folder() / task_id)).is_recorded and not stopped():
        if earlier.lock():
            return earlier.drop()
        time.sleep(0.05)


def is_replaced(broker: Broker, task: TaskState) -> bool:
    """Whether this attempt was given up for another, whose patch is the one to keep."""
    [now] = tasks.states(broker, [task.id]) if task.retries else [None]
    return bool(now and len(now.earlier or ()) >= task.attempt_number)


def _objects_at_origin(snapshot: Snapshot) -> Path | None:
    if not snapshot.store:
        return format1.objects_at_origin(snapshot)
    source = snapshot.launchers_store
    return source.path / "objects" if source.holds(snapshot.trees) and source.can_reach_all else None


def leave(broker: Broker, task: TaskState, copy: Copy) -> tuple[str, int]:
    """Stores the patch and removes the copy, or leaves both to the worker's duty.

    Returns a note for the result, and how many files the stored patch has.
    """
    call = call_for(task, "apply")
    try:
        if is_replaced(broker, task):
            copy.remove()
            return "workspace: its changes were dropped, since the task is being tried again", 0
        summary = patches.bring_back(broker, copy, is_first_try=not task.retries, is_retry=bool(task.earlier))
    except (PitasksError, OSError):
        return f"workspace: once {this_machine().host} has stored its patch, {call} applies it", 0
    finally:
        copy.unlock()
    if summary.problem:
        return f"workspace: no patch was stored: {summary.problem}", 0
    if not summary.files:
        return "workspace: no files changed", 0
    return f"workspace: {plural(summary.files, 'file')} changed; {call} applies the patch", summary.files


def call_for(task: TaskState, action: Literal["apply", "get"]) -> str:
    """As the task's launcher would make it."""
    return f"`pitasks {action} {task.id}`" if task.launched_by == "command" else f"bg_take with `{action}`"


def fetch(broker: Broker, worker: str, packs: Sequence[Pack], until: Sequence[str] = ()) -> None:
    """Takes in the packs that fit and add something, smallest first, `until` those trees are held."""
    packs = [pack for pack in packs if pack.trees]  # The others have included files.
    for pack in sorted(packs, key=lambda pack: (not pack.bases, len(pack.trees))):
        local = local_stores()[format_of(pack.trees[0])]
        with local.locked():
            if local.holds(pack.bases) and not local.holds(pack.trees) and not (until and local.holds(until)):
                local.receive(pack.trees, store.read_pack(broker, pack))
    make_offer(broker, worker)
    broker.run(store.release_packs(worker=worker, packs=[pack.name for pack in packs]))


def _fill_store(
    broker: Broker, worker: str, task: TaskState, spec: Spec, snapshot: Snapshot, stopped: Callable[[], bool]
) -> Path:
    """Returns the folder with the objects. After a small edit, this asks the broker for nothing."""
    local = local_stores()[snapshot.object_format]
    if _has_all(local, snapshot):
        return local.path / "objects"
    deadline = time.monotonic() + WANT_SECONDS
    while not stopped():
        try:
            fetch(broker, worker, store.packs_of(broker, task.id), until=snapshot.trees)
            if _has_all(local, snapshot):
                if not task.retries:
                    with suppress(BrokerDown):  # the task's end releases them too
                        broker.run(store.release_packs(id=task.id))
                return local.path / "objects"
            is_coming = store.ask(broker, task.id, Want(held_trees(), spec.machine))
        except BrokerDown:
            is_coming = True
        if is_coming:
            deadline = time.monotonic() + WANT_SECONDS
        elif time.monotonic() > deadline:
            raise PitasksError(
                f"this worker lacks files of {os.fsdecode(snapshot.root)!r} that an earlier one had, "
                "and neither that one nor the launcher is there to send them; launch it again"
            )
        time.sleep(0.1)
    raise PitasksError("it was stopped")


def _has_all(local: ObjectStore, snapshot: Snapshot) -> bool:
    with local.locked():
        if (parcel := snapshot.parcel) and not local.holds(parcel.label.trees) and local.holds(parcel.label.bases):
            local.receive_few(parcel.label.trees, parcel.content)
        if is_held := local.holds(snapshot.trees):
            local.use(snapshot.trees)
        return is_held
