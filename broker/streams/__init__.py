"""Streams: bytes between a program and a worker, through Redis's pub/sub, which stores nothing and logs nothing.

Each stream belongs to a task, and has a channel for each direction. A client names a service, which is a file in
`workers/services/`, and the task's worker takes the other end.
"""

import os
import time

import msgspec

from pitasks.broker import keys
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.broker.requests import open_to, script
from pitasks.broker.streams.stream import Stream as Stream
from pitasks.broker.streams.stream import StreamBroken as StreamBroken
from pitasks.broker.streams.stream import StreamRefused as StreamRefused

_ASK_AGAIN_SECONDS = 1.0


class WorkerAway(StreamBroken):
    """No worker answered for the machine that ran the task."""


class Invitation(msgspec.Struct):
    """The wake-up that asks a worker to take one end. See lua/invite.lua."""

    task: str
    token: str
    service: str
    request: str


@open_to("tasks", id="streamed_task", service="service", token="anything")
@script
def _invite(*, id: str, token: str, service: str, request: str, turn: int) -> tuple[str, bool]:
    """Wakes the task's worker or, once it has ended, each in turn of those that share that one's disk.

    Returns the host, and whether it has such a worker.
    """


@open_to("workers", id="task")
@script
def has_reader(*, id: str) -> bool:
    """Whether the launcher of a piped task still follows it, and so may yet open a stream to read it."""


def open_stream(broker: Broker, task_id: str, service: str, request: object = None, *, seconds: float = 10) -> Stream:
    """Returns once a worker has answered, and raises `WorkerAway` if none has within `seconds`.

    `request` goes to the service as JSON. It passes through Redis's files, so keep it short, and free of secrets.
    """
    token, deadline, turn = os.urandom(16).hex(), time.monotonic() + seconds, 0
    asked = msgspec.json.encode(request).decode()
    stream = Stream(broker.address, f"{keys.STREAM}{task_id}:{token}:0", speaks_first=False, peer="its worker")
    try:
        while True:
            host, has_worker = broker.run(_invite(id=task_id, token=token, service=service, request=asked, turn=turn))
            if has_worker and stream.is_answered(_ASK_AGAIN_SECONDS):
                return stream
            if not has_worker or time.monotonic() > deadline:
                raise WorkerAway(f"the worker on {host}, where {task_id} ran, is away", "try again once it is back")
            turn += 1
    except BaseException:
        stream.close()
        raise


def accept(address: Address, invitation: Invitation) -> Stream:
    return Stream(address, f"{keys.STREAM}{invitation.task}:{invitation.token}:1", speaks_first=True, peer="its client")
