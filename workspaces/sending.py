"""The launcher's side of `--workspace`: take a snapshot, and send each possible worker what it lacks."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.workspaces import Pack, Taker
from pitasks.machine.identity import this_machine
from pitasks.records.errors import PitasksError
from pitasks.records.sandbox import Sandbox
from pitasks.workspaces import objects, pool, supplying, taking
from pitasks.workspaces.objects import ObjectStore
from pitasks.workspaces.project import Project
from pitasks.workspaces.snapshot import Parcel, Snapshot

_PARCEL_BYTES = 32 * 1024


class Prepared(NamedTuple):
    workspace: bytes  # for the task's spec
    warm: list[str]  # the machines that have a warm copy for it
    snapshot: Snapshot


def prepare(
    broker: Broker,
    task_id: str,
    source: Path | Snapshot,
    queue: str,
    *,
    leave_out: Sequence[str] = (),
    sandboxes: Sequence[Sandbox] = (),
    fresh: bool = False,
) -> Prepared:
    """`source` is a folder of the project, or an earlier task's snapshot. If no task comes of it, call `discard`."""
    here = this_machine()
    project = Project(source.folder, ".", False) if isinstance(source, Snapshot) else Project.around(source)
    key = None if fresh else pool.key_of(here.id, bytes(project.root), sandboxes)
    # For a small project, waking the worker early would cost more than it saves.
    asking = store.list_takers(queue=queue, copy=key if project.is_large else None)
    takers = [] if queue == here.queue else broker.run(asking)
    others = [taker for taker in takers if taker.machine != here.id]
    travels = queue != here.queue and (bool(others) or not takers)
    taken = source if isinstance(source, Snapshot) else taking.take(source, travels=travels, leave_out=leave_out)
    try:
        parcel = _send(broker, task_id, taken, others) if travels else None
    except BaseException:
        discard(broker, task_id)
        raise
    if queue != here.queue and not travels:  # A worker on another machine may yet join.
        supplying.stand_by_for(broker, task_id)
    warm = {taker.machine for taker in takers if key in taker.offer} if len(takers) > 1 and key else ()
    return Prepared(
        msgspec.msgpack.encode(msgspec.structs.replace(taken, parcel=parcel, fresh=fresh)), sorted(warm), taken
    )


def discard(broker: Broker, task_id: str) -> None:
    with suppress(PitasksError):  # what is left expires
        broker.run(store.release_packs(id=task_id))


def _send(broker: Broker, task_id: str, taken: Snapshot, takers: list[Taker]) -> Parcel | None:
    source, offers = taken.launchers_store, [objects.trees_among(taker.offer.split()) for taker in takers]
    common = [tree for tree in offers[0] if all(tree in offer for offer in offers)] if offers else []
    label = _pack_for(source, taken, common)
    if not label.trees or (parcel := _parcel(source, label)):
        supplying.stand_by_for(broker, task_id)
        return parcel if label.trees else None
    packs: dict[Pack, list[str]] = defaultdict(list, {} if takers else {label: []})
    for taker, offer in zip(takers, offers, strict=True):  # Workers that hold the same trees share a pack.
        packs[_pack_for(source, taken, offer)].append(taker.name)
    broker.run(store.expect(task_id))
    for pack, workers in packs.items():
        if pack.trees:
            store.share(broker, task_id, pack, objects.pack(source.git, pack.trees, pack.bases), workers)
    if all(pack.bases for pack in packs):
        supplying.stand_by_for(broker, task_id)
    return None


def _pack_for(source: ObjectStore, taken: Snapshot, offer: list[str]) -> Pack:
    lacking = tuple(tree for tree in taken.trees if tree not in offer)
    if lacking == (taken.files,):  # After an edit, the latest files are the only base that is worth reading.
        return Pack(lacking, source.bases_among([tree for tree in offer if tree != taken.layout], most=1))
    return Pack(lacking, source.bases_among(offer) if lacking else ())


def _parcel(source: ObjectStore, label: Pack) -> Parcel | None:
    """Not for a worker's first sight of a project, which every worker of the queue should have."""
    if not label.bases:
        return None
    with closing(objects.pack(source.git, label.trees, label.bases)) as chunks:
        first = next(chunks)
        return Parcel(label, first + b"".join(chunks)) if len(first) <= _PARCEL_BYTES else None
