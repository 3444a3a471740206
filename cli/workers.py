from pitasks.broker import fleet
from pitasks.broker.connection import connect
from pitasks.cli.common import given, verb
from pitasks.cli.printing import Styled, note, print_json, print_table, say
from pitasks.records.resources import format_amounts, format_memory

_COLOURS = {"draining": "yellow", "low-memory": "red", "busy": "cyan", "idle": "green"}


@verb("workers", example="pitasks workers\npitasks workers --url redis://broker --json")
def command(json: bool) -> None:
    """List the workers, with their load and free memory, and the queues in which tasks are waiting."""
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
    state = (
        "draining"
        if worker.draining
        else "low-memory"
        if worker.short_of_memory
        else "busy"
        if worker.running
        else "idle"
    )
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
