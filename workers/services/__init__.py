"""What a worker serves over streams. The service NAME is the function `serve(call)` in NAME.py, here.

It runs on a thread of its own. When it returns, its end is finished and flushed. If it raises a `PitasksError`, the
client raises that, once it has taken what came before. A door lets through only the services in broker/door/grant.py.
"""

import contextlib
import pkgutil
import threading
from collections import deque
from collections.abc import Callable, Mapping
from importlib import import_module

import msgspec

from pitasks.broker import streams
from pitasks.broker.streams import Invitation, Stream
from pitasks.records.errors import PitasksError, Refused
from pitasks.workers.run_context import RunContext
from pitasks.workers.service_call import Call
from pitasks.workers.worker import Worker
from pitasks.workers.worker_log import log

# All are loaded now, since an upgrade replaces the files under a worker that runs on.
_SERVICES: dict[str, Callable[[Call], None]] = {
    module.name: import_module(f"{__name__}.{module.name}").serve for module in pkgutil.iter_modules(__path__)
}
_ANSWER_SECONDS = 5.0


class Services:
    def __init__(self, worker: Worker, running: Mapping[str, RunContext]) -> None:
        self._worker, self._running = worker, running
        self._tokens: deque[str] = deque(maxlen=1000)  # A client asks again until it is answered.
        self._active: dict[str, Stream | None] = {}

    @property
    def is_serving(self) -> bool:
        """A client that gave up while this worker was away never answers, and must not hold up its leaving."""
        return any(
            not stream or stream.has_been_answered or stream.silent_seconds < _ANSWER_SECONDS
            for stream in list(self._active.values())
        )

    def take(self, wake_up: str) -> None:
        invitation = msgspec.json.decode(wake_up, type=Invitation)
        if invitation.token not in self._tokens:
            self._tokens.append(invitation.token)
            self._active[invitation.token] = None
            arguments = (invitation, self._running.get(invitation.task))
            threading.Thread(target=self._serve, args=arguments, name=invitation.service, daemon=True).start()

    def _serve(self, invitation: Invitation, run: RunContext | None) -> None:
        try:
            stream = self._active[invitation.token] = streams.accept(self._worker.options.address, invitation)
            with contextlib.closing(stream), contextlib.suppress(PitasksError):
                stream.finish(self._outcome(invitation, stream, run))
                stream.flush()
        finally:
            del self._active[invitation.token]

    def _outcome(self, invitation: Invitation, stream: Stream, run: RunContext | None) -> PitasksError | None:
        host = self._worker.plan.host
        try:
            if invitation.service not in _SERVICES:
                raise Refused(f"the worker on {host} does not serve {invitation.service!r}", "upgrade it")
            _SERVICES[invitation.service](Call(self._worker, stream, invitation.task, invitation.request, run))
        except PitasksError as error:
            return error
        except Exception as error:
            log.exception("the service %s failed for task %s", invitation.service, invitation.task)
            return PitasksError(f"pitasks failed on {host}: {error!r}")
        return None
