"""What a task left on this machine's disk, because Redis had no room for it."""

from pitasks.workers.service_call import Call
from pitasks.workspaces import shelf


def serve(call: Call) -> None:
    for chunk in shelf.from_disk(call.task_id, call.request(shelf.Span)):
        call.stream.send(chunk)
