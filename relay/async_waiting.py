"""Waits for asyncio. Cancelling one releases it, so that its results come as messages after all."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

from pitasks.broker.connection import Broker
from pitasks.records.results import Result
from pitasks.relay.shared_listener import shared_listener
from pitasks.relay.waiting import Waiting

T = TypeVar("T")


async def result_of(broker: Broker, waiting_for: Callable[..., Waiting], task_id: str) -> Result:
    """`await task`. Thousands may be under way at once, so none has a thread or a connection of its own."""
    with shared_listener(broker) as listener, cancellable(waiting_for([task_id], prefix=listener.prefix)) as waiting:
        result = None
        while result is None:
            with listener.expecting(task_id) as expected:
                is_reserved = await uninterrupted(asyncio.to_thread(waiting.reserve))
                result = await (asyncio.wrap_future(expected) if is_reserved else asyncio.sleep(0.1))
        waiting.close([result])
    return result


@contextlib.contextmanager
def cancellable(waiting: Waiting) -> Iterator[Waiting]:
    # Its ACK then never blocks, so no cancellation can come between that and the result's return.
    waiting.posts_acks = True
    try:
        yield waiting
    finally:
        waiting.close()


async def in_own_thread(call: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """Runs a call that may block for long. It gets its own thread: a few such would fill the shared pool."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(call())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await uninterrupted(asyncio.wrap_future(done), interrupt)


async def in_turn(values: Iterator[T], stop: threading.Event) -> AsyncIterator[T]:
    """`async for` over an iterator that blocks, and that ends soon after `stop` is set. Leaving waits for nothing."""
    asked: SimpleQueue[Future[list[T]] | None] = SimpleQueue()

    def serve() -> None:
        while (answer := asked.get()) and answer.set_running_or_notify_cancel():
            try:
                answer.set_result(list(islice(values, 1)))
            except Exception as error:
                answer.set_exception(error)
        if isinstance(values, Generator):
            values.close()  # Here, since letting go of a wait may block too.

    threading.Thread(target=serve, daemon=True).start()
    try:
        while True:
            asked.put(answer := Future[list[T]]())
            if not (found := await asyncio.wrap_future(answer)):
                return
            yield found[0]
    finally:
        stop.set()
        asked.put(None)


async def uninterrupted(started: Awaitable[T], interrupt: Callable[[], None] | None = None) -> T:
    """A thread can't be cancelled, so a cancellation waits for it, and the clean-up comes after its last act."""
    call = asyncio.ensure_future(started)
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        if interrupt:
            await asyncio.to_thread(interrupt)
        with contextlib.suppress(Exception):
            await call
        raise
