"""`logs` and `kill` for this machine's own tasks, while their broker is away."""

from collections.abc import Sequence

from pitasks.cli.printing import note, print_json, say
from pitasks.machine.patience import within
from pitasks.records.errors import BrokerDown
from pitasks.workers.offline import LocalTask, find


def local_task(typed: str, outage: BrokerDown) -> LocalTask:
    """Raises the outage if it is not one that ran here."""
    if not (task := find(typed)):
        raise outage
    return task


def kill(typed: Sequence[str], origin: str, outage: BrokerDown, *, patience: float, json: bool) -> None:
    named = [local_task(one, outage) for one in typed]
    note(f"asking this machine's worker directly: {outage.cause}")
    asked = [task for task in named if task.is_running]
    for task in asked:
        task.ask_to_stop(origin)
    within(patience, lambda: not any(task.is_running for task in asked), pause=0.1)
    if json:
        return print_json([{"id": task.id, "stopped": not task.is_running} for task in named])
    for task in named:
        if task not in asked:
            note(f"{task.id} had already ended")
        elif task.is_running:
            say(f"Task {task.id} has not stopped yet; the request is stored, and its worker will carry it out.")
        else:
            say(f"Task {task.id} has stopped. Its result arrives when the broker is back.")
