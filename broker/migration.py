"""Takes a store from format 1 to format 2. Any step may be cut short, or taken by several processes at once.

A format-1 worker can't report to a newer store, so nothing is written until those have gone. From then until the end
the store's format is `keys.MIGRATING`, which every other script of either version refuses.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence

import msgspec

from pitasks.broker import keys
from pitasks.broker.address import Address
from pitasks.broker.requests import Row, batches, command, commands, each, open_to, scan, script
from pitasks.broker.stored import Attempt, Spec, TaskState
from pitasks.broker.wire import Wire, explain
from pitasks.records.errors import BrokerError, Refused
from pitasks.records.limits import STEP_TASKS

_HELD = "pitasks:held:"
_DROPPED = ("pitasks:queued-agents:*", "pitasks:hungry:*")
# A worker renews its lease every second.
_SILENT_SECONDS = 3.0
_PAUSE_SECONDS = 0.05
_StateAndSpec = tuple[bytes | None, bytes | None]


class Seen(Row):
    name: str
    beat: int


class Converted(Row):
    id: str
    before: bytes
    after: bytes


class OldWorker(msgspec.Struct):
    name: str
    host: str
    lease: float
    embedded: bool
    beat: int = 0
    tasks: list[str] = []


@open_to("tasks")
@script
def check_format() -> None:
    """For a program whose first request may be a plain command, which checks nothing."""


@script
def _migrate_drain(*, worker: str) -> None:
    """Tells a format-1 worker to finish its tasks, cancel its persistent ones, and leave."""


@script
def _migrate_begin(*, silent: Sequence[Seen]) -> None:
    """Does nothing if any worker is enrolled but those that are `silent`, and as they were seen."""


@script
def _migrate_tasks(*, tasks: Sequence[Converted]) -> None:
    """Replaces each state that is still as it was `before`, and gives a queued task its rank."""


@script
def _migrate_end(*, dropped: Sequence[bytes]) -> None:
    """Renames what is left, deletes the `dropped` keys, and stamps the new format."""


def migrate(address: Address, private_worker_runs: Callable[[], bool] | None) -> None:
    """`private_worker_runs` is given for the private broker, whose own workers are drained."""
    try:
        with contextlib.closing(Wire(address)) as wire:
            # First, so that an ACL which lacks SCAN stops this before anything is written.
            dropped = [key for pattern in _DROPPED for page in scan(wire.run, "SCAN", match=pattern) for key in page]
            _see_old_workers_off(wire, address, private_worker_runs)
            for page in scan(wire.run, "SCAN", match=f"{keys.TASK}*"):
                for batch in batches(page, STEP_TASKS):
                    stored = wire.run(each(command(_StateAndSpec, "HMGET", key, "state", "spec") for key in batch))
                    tasks = [done for state, spec in stored if state and (done := _converted(state, spec))]
                    wire.run(_migrate_tasks(tasks=tasks))
            wire.run(_migrate_end(dropped=dropped))
    except OSError as error:
        raise error if isinstance(error, BrokerError) else explain(error, address) from None


def running_count(address: Address) -> int:
    """Tasks that format-1 workers are running."""
    with contextlib.closing(Wire(address)) as wire:
        return sum(len(worker.tasks) for worker in _old_workers(wire))


def _see_old_workers_off(wire: Wire, address: Address, private_worker_runs: Callable[[], bool] | None) -> None:
    first_seen: dict[str, tuple[int, float]] = {}
    said: set[str] = set()
    while wire.run(command(str | None, "GET", keys.FORMAT)) == "1":
        # Its lock also shows one that has yet to enrol, as when an old session has just started it again.
        is_private_running = bool(private_worker_runs and private_worker_runs())
        workers, now, awaited, alive = _old_workers(wire), time.monotonic(), [], []
        for worker in workers:
            beat, since = first_seen.setdefault(worker.name, (worker.beat, now))
            if worker.embedded and private_worker_runs:
                if is_private_running:
                    _drain(wire, worker)
                    awaited.append(worker)
            elif beat != worker.beat:
                alive.append(f"{worker.name} on {worker.host}")
            elif now - since < (worker.lease if worker.tasks else _SILENT_SECONDS):
                awaited.append(worker)
        if alive and now - min(since for _, since in first_seen.values()) > 1.5:  # By then all that live have shown it.
            raise BrokerError(
                f"{address} holds format 1, and workers of an older pitasks still use it: {', '.join(alive)}",
                "stop each with SIGTERM, which lets its tasks finish, then upgrade it and start it again",
            )
        if not (alive or awaited or is_private_running):
            wire.run(_migrate_begin(silent=[Seen(one.name, one.beat) for one in workers]))
            continue
        for worker in awaited:
            if worker.name not in said and (worker.embedded or now - first_seen[worker.name][1] > _SILENT_SECONDS):
                said.add(worker.name)
                print(f"pitasks: {_waiting_for(worker)}", file=sys.stderr, flush=True)
        time.sleep(_PAUSE_SECONDS)


def _drain(wire: Wire, worker: OldWorker) -> None:
    if os.environ.get("PITASKS_TASK") in worker.tasks:
        raise Refused("pitasks was upgraded while this task ran, and can't be used until it ends", "do without it")
    wire.run(_migrate_drain(worker=worker.name))


def _waiting_for(worker: OldWorker) -> str:
    start, count = f"upgrading the store once the older worker {worker.name} has", len(worker.tasks)
    if not worker.embedded:
        return f"{start} been silent for its lease of {worker.lease:g}s"
    if not count:
        return f"{start} left"
    return f"{start} finished its {count} task{'s' * (count != 1)} and left; `pitasks down --force` cancels them"


def _old_workers(wire: Wire) -> list[OldWorker]:
    found = []
    for name in wire.run(command(list[str], "SMEMBERS", keys.WORKERS)):
        asked = ("HMGET", keys.WORKER + name, "plan", "beat"), ("SMEMBERS", _HELD + name)
        (worker, beat), tasks = wire.run(commands(tuple[tuple[OldWorker | None, int], list[str]], *asked))
        if worker:
            worker.beat, worker.tasks = beat, tasks
            found.append(worker)
    return found


def _converted(stored: bytes, spec: bytes | None) -> Converted | None:
    """Format 1 kept the record's fixed part as an unclosed JSON text, and the attempt among the task's own fields."""
    old = msgspec.json.decode(stored)
    if "head" not in old:
        return None
    new = old | msgspec.json.decode(old["head"] + "}")
    if "worker" in old:
        new["attempt"] = msgspec.convert(old | {"host": old["host"].strip('"')}, Attempt)
    with contextlib.suppress(msgspec.DecodeError):  # Its worker will say that it can't be read.
        new["envFile"] = spec and msgspec.msgpack.decode(spec, type=Spec).env_file
    return Converted(old["id"], stored, msgspec.json.encode(msgspec.convert(new, TaskState)))
