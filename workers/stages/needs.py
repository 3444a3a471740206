"""--needs: the claim has booked them, and here the task is told which GPUs are its own."""

import os

from pitasks.machine.resources import VISIBLE_GPUS
from pitasks.records.errors import Refused
from pitasks.workers.run_context import RunContext, stage

_ORDER = b"CUDA_DEVICE_ORDER"


@stage(when=lambda run: run.state.needs)
def needs(run: RunContext) -> None:
    if not run.worker.plan.queues:
        raise Refused("a stock RQ worker can't set aside what <<option:needs>> asks for", "use `pitasks-worker`")
    if gpus := run.state.attempt and run.state.attempt.gpus:
        run.environment[VISIBLE_GPUS.encode()] = ",".join(gpus).encode()
        # By default CUDA numbers the fastest first, and nvidia-smi by their place on the bus.
        run.environment[_ORDER] = os.environb.get(_ORDER, b"PCI_BUS_ID")
