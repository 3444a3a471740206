"""This machine's copies, as `pitasks worktree` lists and removes them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pitasks.broker import tasks
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.workspaces import PatchSummary
from pitasks.machine.files import read_or_empty
from pitasks.records.errors import BadInput, Refused
from pitasks.records.lookup import only_match
from pitasks.workspaces import guests, places, pool
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.patches import bring_back


class Worktree(Struct):
    """`kept`: its task has ended and its patch could not be stored. `warm`: it is waiting for the next task."""

    id: str  # its task's, unless it is warm
    path: str
    origin: str
    state: Literal["in use", "kept", "warm"]
    bytes: int
    used_at: float


def list_worktrees() -> list[Worktree]:
    found = []
    for copy in Copy.all():
        is_free = copy.lock()
        copy.unlock()
        state: Literal["in use", "kept"] = "kept" if is_free else "in use"
        found.append(_described(copy, copy.path, copy.record.snapshot.root, state))
    for copy in map(Copy, pool.folders()):
        if not copy.is_taken and (origin := read_or_empty(copy.folder / "origin")):
            path = copy.folder / "tree" / places.plain_name(os.fsdecode(os.path.basename(origin)))
            found.append(_described(copy, path, origin, "in use" if copy.has_guests else "warm"))
    return found


def remove_worktrees(broker: Broker, ids: Iterable[str] = (), *, force: bool = False) -> list[str]:
    """Removes the named copies, or all that are not in use. A patch is stored first, unless `force` gives it up."""
    guests.forget_ended(broker)
    listed = {each.id: each for each in list_worktrees()}
    idle = [each.id for each in listed.values() if each.state != "in use"]
    chosen = [_named(listed.values(), name) for name in ids] or idle
    for each in map(listed.__getitem__, chosen):
        if staying := guests.of(Path(each.path).parents[1]):
            raise Refused(f"task {staying[0].name} is still using that copy; `pitasks kill {staying[0].name}` ends it")
        if each.state != "warm":
            _remove(broker, Copy(places.copies_folder() / each.id), force)
        for folder in pool.folders():
            if each.path.startswith(_readable(folder) + "/") and not Copy(folder).drop_if_free():
                raise Refused(f"a task has just taken the copy {folder.name}")
    return chosen


def _described(copy: Copy, path: Path, origin: bytes, state: Literal["in use", "kept", "warm"]) -> Worktree:
    size = pool.size(copy.folder, again=state != "warm")
    return Worktree(copy.task_id, _readable(path), _readable(origin), state, size, pool.last_used(copy.folder))


def _readable(path: Path | bytes) -> str:
    return os.fsencode(path).decode(errors="replace")


def _named(listed: Iterable[Worktree], name: str) -> str:
    missing = BadInput(f"{name[:80]!r} names no worktree on this machine", "`pitasks worktree list` shows them")
    among = [(each.id, name if each.path == os.path.abspath(name) else None) for each in listed]
    return only_match(name, "worktree", among, missing)


def _remove(broker: Broker, copy: Copy, force: bool) -> None:
    [details] = tasks.look(broker, [copy.task_id])
    if (details and not details.result.outcome) or not copy.lock():
        raise Refused(f"task {copy.task_id} is still using its worktree; `pitasks kill {copy.task_id}` ends it")
    try:
        if force:
            if details and not store.patch_summary(broker, copy.task_id):
                store.store_summary(broker, copy.task_id, PatchSummary(0, "its worktree was removed with --force"))
            copy.remove()
        elif not details:
            raise Refused(f"task {copy.task_id} is not in this broker, so its changes can't be stored; add --force")
        elif problem := bring_back(broker, copy).problem:
            raise Refused(f"task {copy.task_id}: {problem}; `pitasks apply` there takes them, --force gives them up")
    finally:
        copy.unlock()
