"""--env: opens the values, which come sealed."""

import asyncio
from collections.abc import AsyncIterator

from pitasks.broker.connection import Broker
from pitasks.workers.run_context import RunContext, stage


@stage(when=lambda run: run.own_env)
async def own_variables(run: RunContext) -> AsyncIterator[None]:
    assert run.own_env
    run.own_env = await asyncio.to_thread(_opened, run.worker.broker, run.own_env)
    yield


def _opened(broker: Broker, stored: bytes) -> bytes:
    from pitasks.broker import sealing  # Its library is large, and many workers never need it.

    return sealing.unseal_variables(broker, stored)
