import time
from itertools import compress

import click

from pitasks.broker import fleet
from pitasks.broker.connection import connect
from pitasks.broker.draining import drain_named
from pitasks.cli.common import given, verb_group
from pitasks.cli.printing import Styled, note, print_json, print_table, say
from pitasks.records.resources import format_amounts, format_memory
from pitasks.records.text import plural

# The first that holds is its state.
_COLOURS = {"unreachable": "red", "draining": "yellow", "low-memory": "red", "busy": "cyan", "idle": "green"}


@verb_group(
    "workers", example="pitasks workers\npitasks workers --url redis://broker --json", invoke_without_command=True
)
def command(json: bool) -> None:
    """List the workers, with their load and free memory, and the queues in which tasks are waiting."""
    if click.get_current_context().invoked_subcommand:
        return
    broker = connect(given("url"))
    workers = fleet.list_workers(broker)
    if json:
        return print_json(workers)
    print_table(
        ("name", "state", "host", "user", "pid", "running", "load", "free", "has", "version", "queues"),
        map(_row, workers),
    )
    if not workers:
        note("no worker is running; start one with `pitasks-worker`")
    waiting = [
        (fleet.queue_label(queue.name), queue.queued, queue.workers or Styled("none", "red"))
        for queue in fleet.list_queues(broker)
        if queue.queued
    ]
    if workers and waiting:
        say()
    print_table(("queue", "queued", "workers"), waiting)


def _row(worker: fleet.WorkerInfo) -> tuple[object, ...]:
    holds = worker.unreachable_since, worker.draining, worker.short_of_memory, worker.running, True
    state = next(compress(_COLOURS, holds))
    running = f"{worker.running}/{worker.own}" if worker.one_cap else worker.running
    queues = ",".join(label for label in map(fleet.queue_label, worker.queues) if not label.startswith("@"))
    free = None if worker.free_memory is None else format_memory(worker.free_memory)
    who = worker.host, worker.user, worker.pid
    return (
        worker.name,
        Styled(state, _COLOURS[state]),
        *who,
        running,
        worker.load,
        free,
        format_amounts(worker.has) or None,
        worker.version,
        queues,
    )


@command.command("drain", example="pitasks workers drain big --wait")
@click.argument("name")
@click.option("--keep-persistent", is_flag=True, help="Leave its persistent tasks up. It exits after the last.")
@click.option("--wait", is_flag=True, help="Return once it has left.")
def drain(name: str, keep_persistent: bool, wait: bool, json: bool) -> None:
    """Have a worker, or all of a host's, finish its tasks, take no more, and exit. It cancels persistent ones last."""
    broker = connect(given("url"))
    workers = drain_named(broker, name, "retire" if keep_persistent else "drain")
    names = [worker.name for worker in workers]
    if json:
        print_json(names)
    for worker in () if json else workers:
        say(f"{worker.name} is draining, with {plural(worker.running, 'task')} running.")
    while wait and any(worker.name in names for worker in fleet.list_workers(broker, starts_nothing=True)):
        time.sleep(0.2)
