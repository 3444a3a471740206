"""Lets one blocking call or iterator serve asyncio too. Nothing here imports asyncio until it is used."""

import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")


class Stream(Iterator[T]):
    """For `for` or for `async for`. `start` is given an event that says when nobody wants more."""

    def __init__(self, start: Callable[[threading.Event], Iterator[T]]) -> None:
        self._stop = threading.Event()
        self._values = start(self._stop)

    def __next__(self) -> T:
        return next(self._values)

    def __aiter__(self) -> AsyncIterator[T]:
        from pitasks.relay.async_waiting import in_turn

        return in_turn(self._values, self._stop)


def threaded(call: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Cancelling leaves it to finish unheard."""

    async def in_thread(*arguments: P.args, **options: P.kwargs) -> T:
        import asyncio

        return await asyncio.to_thread(call, *arguments, **options)

    return in_thread
