"""What a worker asks of the broker: to take tasks, to hear what to do with them, and to report on them."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from pitasks.broker.fleet import DrainOrder, WorkerPlan
from pitasks.broker.requests import Request, Row, open_to, script
from pitasks.broker.stored import Spec, TaskState, read_spec
from pitasks.records import limits
from pitasks.records.logs import Channel, Piece
from pitasks.records.states import Reason

_HALF = limits.REDIS_LOG_BYTES // 2


class Assigned(Row):
    state: TaskState
    stored_spec: bytes | None
    # Its --env values, as msgpack.
    own_env: bytes | None

    def spec(self) -> Spec:
        return read_spec(self.stored_spec, Spec)


class Finished(Row, tag="finished"):
    """An outcome. A worker's journal keeps it in this shape too."""

    id: str
    reason: Reason
    ending: msgspec.Raw
    out_size: int = 0
    err_size: int = 0
    log_in_result: bool = False
    # Of its attempt.
    number: int = 1
    # By its worker's clock, so that an outcome which is held up still gives the task's own duration.
    took_ms: int | None = None


class _Piece(Row):
    offset: int
    data: bytes


@open_to("workers", plan="plan", has="this_task")
@script
def enrol(*, link: str, plan: WorkerPlan, has: Sequence[str] = ()) -> tuple[int, set[str]]:
    """Registers a worker on a new link. Returns the time, and the tasks that are assigned to it.

    That is how it learns of a claim whose reply was lost, or that its tasks were given up. It takes any that it `has`
    and that are still queued: a stock RQ worker has popped the job, or Redis has rolled back to before the claim.
    """


@open_to("workers", worker="worker")
@script
def claim(*, worker: str, link: str) -> tuple[DrainOrder | None, list[Assigned]] | None:
    """Renews a worker's lease and takes what it has room for. None if the broker doesn't know it on this link."""


@open_to("workers", worker="worker", id="anything")
@script
def orders(
    *, worker: str, id: str, inputs_had: int, has_started: bool, room: int, number: int | None = None
) -> tuple[Assigned, list[bytes]] | None:
    """A task's state, with any request to stop, and up to `room` new inputs.

    None if it is no longer this worker's, or is in another attempt than the one with this `number`.
    """


@open_to("workers", worker="worker", id="task", to="worker")
@script
def hand_on(*, worker: str, id: str, to: str) -> bool:
    """Gives a task whose process has not started to another worker, which fetches it through `orders`.

    Its slot stays charged to the worker that claimed it, so that one can't claim a whole burst and pass it on.
    """


@open_to("workers", worker="worker", outcomes={"ending": "ending"})
@script
def finish(*, worker: str, link: str | None, outcomes: Sequence[Finished]) -> list[Assigned]:
    """Records how the worker's tasks ended. With its `link`, this refills their slots in the same step."""


@open_to("workers", worker="worker", id="anything")
@script
def _append_log(*, worker: str, id: str, number: int, channel: Channel, pieces: Sequence[_Piece]) -> None:
    """The first half of the allowance is kept, and the rest rolls."""


def append_log(
    worker: str,
    task_id: str,
    channel: Channel,
    read: Callable[[int, int], Iterable[Piece]],
    sent: int,
    size: int,
    number: int = 1,
) -> Request[None]:
    """Sends the log from `sent` up to `size`, less the middle that Redis would drop at once."""
    pieces = [
        _Piece(offset + at, data[at : at + limits.REDIS_LOG_PIECE])
        for start, end in ((sent, min(size, _HALF)), (max(sent, _HALF, size - _HALF), size))
        for offset, data in (read(start, end) if start < end else ())
        for at in range(0, len(data), limits.REDIS_LOG_PIECE)
    ]
    return _append_log(worker=worker, id=task_id, number=number, channel=channel, pieces=pieces)
