"""Drains workers by name, from anywhere."""

from msgspec.structs import replace

from pitasks.broker import fleet
from pitasks.broker.connection import Broker
from pitasks.broker.fleet import DrainOrder, WorkerInfo
from pitasks.broker.private.added import AddedMachines
from pitasks.broker.requests import each
from pitasks.records.errors import BadInput


def drain_named(broker: Broker, name: str, order: DrainOrder) -> list[WorkerInfo]:
    """`name` is a worker's, with or without its suffix, or a host's. An added machine gets no other in its place."""
    machines = AddedMachines(broker.embedded.home) if broker.embedded else None
    queue = fleet.queue_name(name)
    named = [
        worker
        for worker in fleet.list_workers(broker)
        if name in (worker.name, worker.name.rpartition(".")[0], worker.host) or queue == worker.queues[0]
    ]
    # One that is already making way for another leaves that other at work.
    hosts = {name, *(worker.host for worker in named if worker.is_added and not worker.draining)}
    added = [machine for machine in machines.all() if machine.name in hosts] if machines else []
    if not (named or added):
        raise BadInput(f"no worker or host is called {name[:80]!r}", "`pitasks workers` lists them")
    for machine in added:
        assert machines
        machines.save(replace(machine, is_drained=True))
    broker.run(each(fleet.drain(worker=worker.name, order=order) for worker in named))
    return named
