"""The function behind every task's RQ job, so that a stock `rq worker -S json` can run it, through the same code."""

import asyncio

from pitasks.broker import clones, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.rq_mirror import address_of_current_job
from pitasks.machine.identity import this_machine
from pitasks.records.errors import PitasksError
from pitasks.workers.options import Options
from pitasks.workers.recovery import recover
from pitasks.workers.service import Service


class TaskDidNotComplete(PitasksError):
    """Raised so that RQ shows the job as failed."""


def run(task_id: str) -> str:
    options = Options(address_of_current_job(), queues=(), name=f"rq-{this_machine().host}", slots=1, has={"gpu": 0})
    broker = Broker(options.address)
    if not clones.has_copied_worker(broker):  # Its journals would be copies of a live worker's.
        recover(broker, options)
    asyncio.run(_run(options, task_id))
    result = tasks.look_at(broker, task_id).result
    broker.disconnect()
    if not result.ok:
        raise TaskDidNotComplete(f"task {task_id}: {result.state}")
    return result.state


async def _run(options: Options, task_id: str) -> None:
    plan = options.new_plan()
    plan.queues = []
    await Service(options, plan, mirror=None, guardian=None, only=[task_id]).run()
