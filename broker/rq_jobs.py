"""A task as an RQ job. A test holds these fields to what RQ's own `Job` writes and reads."""

import time
from functools import lru_cache

from pitasks.broker.requests import Row


class Job(Row):
    """What launch.lua needs for the job's hash. Its only argument is the task's id."""

    data: str
    created_at: str


def new_job(task_id: str) -> Job:
    return Job(f'["pitasks.workers.job.run", null, ["{task_id}"], {{}}]', timestamp(time.time()))


def timestamp(epoch_seconds: float) -> str:
    return f"{_whole_second(int(epoch_seconds))}.{int(epoch_seconds % 1 * 1e6):06}Z"


@lru_cache(maxsize=4)
def _whole_second(epoch_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch_seconds))
