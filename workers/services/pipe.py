"""A running task's output, whole. The first piece has its attempt and its logs' sizes, for all that came before."""

import msgspec

from pitasks.records.errors import Refused
from pitasks.workers.pipe import PIPES
from pitasks.workers.service_call import Call


def serve(call: Call) -> None:
    if not (pipe := PIPES.get(call.running())):
        raise Refused(f"task {call.task_id} has no pipe")
    backlog, sizes = call.on_loop(pipe.attach)
    try:
        call.stream.send(msgspec.json.encode(sizes))
        while pieces := backlog.take(call.stream):
            call.worker.loop.call_soon_threadsafe(pipe.let_flow)
            for piece in pieces:
                call.stream.send(piece)
    finally:
        call.worker.loop.call_soon_threadsafe(pipe.detach)
