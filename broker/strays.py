"""Cancels the waiting tasks whose RQ job someone has removed, since nothing would ever start them."""

from collections.abc import Sequence

from pitasks.broker import keys
from pitasks.broker.backlog import catch_up
from pitasks.broker.connection import Broker
from pitasks.broker.requests import batches, command, each, pair, script
from pitasks.records.limits import STEP_TASKS

# How long a stock RQ worker that has popped a job gets to start it.
_PATIENCE_MS = 15_000


@script
def _survey_queues(*, every: int) -> list[str] | None:
    """The queues that are short, or not as long as RQ's. None if it was done within `every` ms."""


@script
def _check_jobs(*, queue: str | None, patience: int, ids: Sequence[bytes]) -> int:
    """Counts the strays, and cancels those that are certain. Jobs that are no waiting task's leave `queue`."""


def cancel_strays(broker: Broker, every_ms: int = 3000) -> int:
    """Call about once a second: however many processes do, few do the work. Returns how many it found."""
    if (queues := broker.attempt(_survey_queues(every=every_ms))) is None:
        return 0
    asked = pair(command(list[bytes], "SMEMBERS", keys.BLOCKED), command(list[bytes], "ZRANGE", keys.STRAYS, 0, -1))
    blocked, noted = broker.attempt(asked)
    suspects: dict[str | None, list[bytes]] = {None: blocked + noted}
    for queue in queues:
        names = {"shell-task", *broker.attempt(command(list[str], "ZRANGE", keys.LANES + queue, 0, -1))}
        lanes = each(command(list[bytes], "ZRANGE", f"{keys.READY}{lane}:{queue}", 0, -1) for lane in names)
        ready, listed = broker.attempt(pair(lanes, command(set[bytes], "LRANGE", keys.RQ_QUEUE + queue, 0, -1)))
        suspects[queue] = list((listed ^ set[bytes]().union(*ready)).difference(noted))
    count = sum(
        broker.attempt(_check_jobs(queue=queue, patience=_PATIENCE_MS, ids=batch))
        for queue, ids in suspects.items()
        for batch in batches(ids, STEP_TASKS)
    )
    if count:
        catch_up(broker)
    return count
