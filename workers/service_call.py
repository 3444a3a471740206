"""What a service is given."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import msgspec

from pitasks.broker.streams import Stream
from pitasks.records.errors import Refused
from pitasks.workers.run_context import RunContext
from pitasks.workers.worker import Worker

T = TypeVar("T")


class Call(NamedTuple):
    worker: Worker
    stream: Stream
    # A task that ran on this machine, which the client may read. The request is only the client's word.
    task_id: str
    request_json: str
    # None unless this worker was running the task when it was asked.
    run: RunContext | None

    def request(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.request_json, type=kind)
        except msgspec.DecodeError as error:
            cause = f"the worker on {self.worker.plan.host} doesn't know all that was asked ({error})"
            raise Refused(cause, "upgrade it") from None

    def running(self) -> RunContext:
        if self.run is None or self.run.has_ended:
            raise Refused(f"task {self.task_id} has ended")
        return self.run

    def on_loop(self, function: Callable[[], T]) -> T:
        """Calls it on the worker's event loop, where alone a run may be changed."""
        outcome: Future[T] = Future()

        def call() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        self.worker.loop.call_soon_threadsafe(call)
        return outcome.result()
