"""A launcher's side of a pipe to or from its task, once more has passed than belongs in Redis."""

import contextlib
import time
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.streams import Stream, StreamBroken, WorkerAway, open_stream
from pitasks.records import limits
from pitasks.records.errors import BrokerDown, PitasksError, Refused
from pitasks.records.logs import PIPE_TAGS, Channel

_CHANNELS = {tag: channel for channel, tag in PIPE_TAGS.items()}
_LOOK_SECONDS = 1.0
_POLL_SECONDS = 0.005


def read_output(broker: Broker, task_id: str) -> Iterator[tasks.Details | tuple[Channel, bytes, int]]:
    """First the details of its log up to where the pipe takes over. Then the output, with the offset of each end."""
    with open_stream(broker, task_id, "pipe") as stream:
        start = msgspec.json.decode(_next_piece(broker, task_id, stream), type=tuple[int, int, int, int])
        yield _once_logged(broker, task_id, *start)
        sizes = dict(zip(PIPE_TAGS, start[1:], strict=False))
        while piece := _next_piece(broker, task_id, stream):
            channel = _CHANNELS.get(piece[:1], "out")
            sizes[channel] += len(piece) - 1
            yield channel, piece[1:], sizes[channel]


def _next_piece(broker: Broker, task_id: str, stream: Stream) -> bytes:
    while True:
        with contextlib.suppress(TimeoutError):
            return stream.receive(_LOOK_SECONDS)
        with contextlib.suppress(BrokerDown):
            if stream.silent_seconds > 3 * _LOOK_SECONDS and tasks.look_at(broker, task_id).state.reason == "lost":
                raise StreamBroken("its task was lost")


def _once_logged(broker: Broker, task_id: str, attempt: int, out: int, err: int, order: int) -> tasks.Details:
    deadline = time.monotonic() + limits.STREAM_PATIENCE_SECONDS  # A Redis that is full takes no logs.
    while True:
        with contextlib.suppress(BrokerDown):
            details = tasks.look_at(broker, task_id)
            log = details.state.attempt
            if not log or log.number != attempt:
                raise StreamBroken("its attempt is over")
            if (log.out_size >= out and log.err_size >= err) or details.result.outcome or time.monotonic() > deadline:
                log = replace(log, out_size=out, err_size=err, order_size=min(order, log.order_size))
                return details._replace(state=replace(details.state, attempt=log))
        time.sleep(_POLL_SECONDS)


def write_input(broker: Broker, task_id: str, read: Callable[[], bytes]) -> None:
    """Until `read` gives nothing and the task has been given it all. Raises `Refused` if it takes no more."""
    with _input_stream(broker, task_id) as stream:
        stream.counts_silence = "never"  # An unreachable task is waited for, and so is its stdin.
        try:
            while data := read():
                stream.write(data)
        except OSError as error:
            stream.finish(PitasksError(str(error)))
            raise
        stream.finish()
        stream.receive()


def _input_stream(broker: Broker, task_id: str) -> Stream:
    """Only once its worker has taken what was sent through Redis, however long the task waits in its queue."""
    pause = _POLL_SECONDS
    while True:
        with contextlib.suppress(BrokerDown, WorkerAway):
            if tasks.look_at(broker, task_id).result.outcome:
                raise Refused(f"task {task_id} has ended")
            if not tasks.unread_inputs(broker, task_id):
                return open_stream(broker, task_id, "input")
        time.sleep(pause)
        pause = min(1.2 * pause, 0.25)
