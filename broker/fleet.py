"""Workers and queues in the broker, as anyone may see them."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.private.embedded import Embedded
from pitasks.broker.requests import Request, Row, command, commands, each, open_to, pair, script
from pitasks.machine import settings
from pitasks.machine.identity import this_machine
from pitasks.records.errors import BadInput
from pitasks.records.results import Ending

# retire: finish every task. drain: the same, but cancel persistent jobs last. cancel: cancel all now.
DrainOrder = Literal["retire", "drain", "cancel"]


class WorkerPlan(Struct, kw_only=True, rename="camel"):
    """What a worker says about itself. The first queue is its machine's own."""

    name: str
    host: str
    machine: str
    user: str
    pid: int
    version: str
    queues: list[str]
    own: int
    shell: int
    agent: int
    one_cap: bool
    lease: float
    # It was given --lease, so silence loses even the tasks that were sent to its machine.
    loses_all: bool = False
    log_dir: str
    embedded: bool
    # It is on a machine that was added over ssh.
    is_added: bool = False
    # Its confinement and limits, encoded. They decide whose tasks it can run on its own machine.
    context: str = ""
    # Two boots at once under one machine id mean that the machine was copied.
    boot: str = ""
    # What it has for tasks' needs, its GPUs by name, and the resources that were given to it and not detected.
    has: dict[str, int] = {}
    gpus: list[str] = []
    given: list[str] = []


@open_to("workers", worker="worker")
@script
def drain(*, worker: str, order: DrainOrder) -> None:
    """Stops a worker from taking tasks, and tells it what to do with those that it has."""


@open_to("workers", worker="worker")
@script
def dismiss_worker(*, worker: str, beat: int | None = None) -> bool:
    """Forgets a worker that has no tasks. With a `beat`, only if it has not renewed its lease since."""


@script
def replan(*, worker: str, plan: WorkerPlan) -> None:
    """Replaces what an enrolled worker has said about itself, and has it look at its queues again."""


@script
def lose(*, worker: str, beat: int, id: str, ending: Ending) -> bool:
    """Ends a task as lost. False if its worker has renewed its lease since `beat` was seen."""


class Unreached(Row):
    id: str
    # An envelope for its session, or for its map's.
    notice: bytes | None


@script
def mark_unreachable(*, worker: str, beat: int, is_last: bool, held: Sequence[Unreached]) -> bool:
    """Marks tasks until their worker enrols again, and tells their waits. False if it has renewed its lease."""


@open_to("workers", worker="worker")
@script
def report_gauges(*, worker: str, load: float, free: int, short: bool) -> bool:
    """Stores an enrolled worker's load average and free memory. While it is `short` of that, it is given no task."""


class WorkerInfo(WorkerPlan, kw_only=True):
    running: int
    used: dict[str, int]
    draining: bool
    beat: int
    load: float | None = None
    free_memory: int | None = None
    short_of_memory: bool = False
    # When its lease ran out, if it has tasks that are still waited for.
    unreachable_since: int | None = None


class QueueInfo(Struct):
    name: str
    queued: int
    workers: int


def queue_name(on: str | None) -> str:
    """The queue for `--on`. Every worker serves the queue named after its host, so a host is a name like any other."""
    if not on or on == "here":
        return this_machine().queue
    if not re.fullmatch(r"@?[A-Za-z0-9][A-Za-z0-9._-]{0,99}", on):
        raise BadInput(f"bad queue name {on[:40]!r}: use letters, digits, '.', '_' and '-'")
    return on.removeprefix(keys.RQ_PREFIX)


def queue_label(queue: str) -> str:
    """A queue's name as `--on` takes it."""
    return "here" if queue == this_machine().queue else queue


def list_workers(broker: Broker, *, starts_nothing: bool = False) -> list[WorkerInfo]:
    send = broker.attempt if starts_nothing else broker.run
    names = sorted(send(command(list[str], "SMEMBERS", keys.WORKERS)))
    return [worker for worker in send(each(map(_worker_info, names))) if worker]


class _StoredWorker(Row):
    plan: WorkerPlan | None
    beat: int
    draining: bool
    own: int
    shell: int
    agent: int
    load: float | None
    free: int | None
    short: int
    unreachable: int | None


def _worker_info(name: str) -> Request[WorkerInfo | None]:
    def info(found: tuple[_StoredWorker, int]) -> WorkerInfo | None:
        stored, running = found
        if stored.plan is None:
            return None
        return WorkerInfo(
            **asdict(stored.plan),
            running=running,
            used={"own": stored.own, "shell": stored.shell, "agent": stored.agent},
            draining=stored.draining,
            beat=stored.beat,
            load=stored.load,
            free_memory=stored.free,
            short_of_memory=bool(stored.short),
            unreachable_since=stored.unreachable,
        )

    fields = ("HMGET", keys.WORKER + name, *_StoredWorker.__struct_fields__)
    return commands(tuple[_StoredWorker, int], fields, ("SCARD", keys.ASSIGNED + name)).then(info)


def is_suspended(broker: Broker) -> bool:
    return bool(broker.call("EXISTS", keys.RQ_SUSPENDED))


def is_served(broker: Broker, queue: str) -> bool:
    """Stock RQ workers count."""
    return bool(broker.call("EXISTS", keys.RQ_QUEUE_WORKERS + queue))


def assigned_tasks(broker: Broker, worker: str) -> list[str]:
    return broker.run(command(list[str], "SMEMBERS", keys.ASSIGNED + worker))


def queued_and_assigned(broker: Broker, queues: list[str], most: int, workers: list[str]) -> tuple[set[str], set[str]]:
    """The first tasks of the queues, and all those of the workers."""
    heads = each(command(list[str], "LRANGE", keys.RQ_QUEUE + queue, 0, most - 1) for queue in queues)
    assigned = each(command(list[str], "SMEMBERS", keys.ASSIGNED + worker) for worker in workers)
    first, second = (set[str]().union(*lists) for lists in broker.run(pair(heads, assigned)))
    return first, second


def blocked_tasks(broker: Broker) -> list[str]:
    return broker.run(command(list[str], "SMEMBERS", keys.BLOCKED))


def list_queues(broker: Broker) -> list[QueueInfo]:
    """Those that hold a task or have a worker, stock RQ workers included."""
    known = broker.run(command(list[str], "SMEMBERS", keys.RQ_QUEUES))
    names = {key.removeprefix(keys.RQ_QUEUE) for key in known if key.startswith(keys.RQ_QUEUE)}
    ordered = sorted(names.union(*(worker.queues for worker in list_workers(broker))))
    asked = [(("LLEN", keys.RQ_QUEUE + name), ("SCARD", keys.RQ_QUEUE_WORKERS + name)) for name in ordered]
    counts = broker.run(each(commands(tuple[int, int], *both) for both in asked))
    return [QueueInfo(name, *both) for name, both in zip(ordered, counts, strict=True) if any(both)]


def unfinished_count(broker: Broker) -> int:
    """Tasks that are running, queued or waiting for another, in all sessions."""
    blocked = broker.run(command(int, "SCARD", keys.BLOCKED))
    running = sum(worker.running for worker in list_workers(broker))
    return blocked + running + sum(queue.queued for queue in list_queues(broker))


def launch_count(broker: Broker) -> int:
    return broker.run(command(int, "GET", keys.SEQUENCE))


def why_added_machine_is_away(broker: Broker, queue: str) -> str | None:
    """None unless the queue is an added machine's."""
    from pitasks.broker.private.added import AddedMachines  # Few commands come here.

    private = broker.embedded or Embedded(settings.state_dir())
    return AddedMachines(private.home).why_unserved(queue) if private.url == broker.address.url else None


def unserved_notice(broker: Broker, queue: str) -> str | None:
    """What to tell someone whose task sits in a queue that no worker serves. None if one does."""
    machine = this_machine()
    if broker.embedded and queue in (machine.queue, machine.host, machine.first_host, "default"):
        return None
    if is_served(broker, queue):
        return None
    if why := why_added_machine_is_away(broker, queue):
        return f"queued, and {why}"
    served = [queue_label(found.name) for found in list_queues(broker) if found.workers]
    served = [name for name in served if not name.startswith("@")]
    start = "pitasks-worker" + ("" if queue.startswith("@") else f" {queue}")
    start += f" --url {broker.address}" if broker.embedded else ""
    return (
        f"queued, and no worker serves this queue ({queue_label(queue)}); served: {', '.join(served) or 'none'}; "
        f"start one {'on that machine ' * queue.startswith('@')}with `{start}`"
    )
