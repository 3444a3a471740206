"""A part of a task's log on this machine's disk, which keeps far more of it than Redis does."""

from pitasks.machine.logfile import log_prefix, read_log
from pitasks.records.logs import OFFSET, LogPart
from pitasks.workers.service_call import Call


def serve(call: Call) -> None:
    channel, attempt, start, end = call.request(LogPart)
    for offset, data in read_log(log_prefix(call.worker.plan.log_dir, call.task_id, channel, attempt), start, end):
        call.stream.send(OFFSET.pack(offset) + data)
