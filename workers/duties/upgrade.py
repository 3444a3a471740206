"""When pitasks is installed anew, a worker has a successor started, and retires once that is at work.

So no task waits, the running ones finish, and persistent ones stay up.
"""

import os
import signal
import subprocess
import sys

from pitasks.broker import fleet
from pitasks.broker.connection import Broker
from pitasks.machine import daemons
from pitasks.machine.installation import Installation
from pitasks.records.errors import Refused
from pitasks.workers.service import Service

# An installer is not done when the first file changes, and a successor that can't start says so each time.
_LOOKS_BEFORE_TRYING, _LOOKS_BETWEEN_TRIES = 3, 30


class Upgrade:
    def __init__(self, broker: Broker, service: Service) -> None:
        self._broker, self._service, self._installation = broker, service, Installation()
        self._guardian = os.getppid()
        self._looks = 0
        self._earlier: set[str] | None = None

    def __call__(self) -> None:
        if self._service.draining or not self._installation.was_replaced():
            return
        self._looks += 1
        if self._earlier is not None and self._alike() - self._earlier:
            self._service.drain_from_thread("retire")
        elif self._looks % _LOOKS_BETWEEN_TRIES == _LOOKS_BEFORE_TRYING:
            self._start_successor()

    def _alike(self) -> set[str]:
        """This machine's workers that were started with the same name and queues."""
        plan, name = self._service.plan, self._service.options.name
        queues = {plan.queues[0], plan.host, *self._service.options.queues}
        workers = fleet.list_workers(self._broker, starts_nothing=True)
        return {one.name for one in workers if queues <= {*one.queues} and one.name.startswith(name or plan.host)}

    def _start_successor(self) -> None:
        if lock := self._service.options.lock:
            _python("-c", "import pitasks.workers.loop")
            daemons.move_aside(lock)  # With that, it retires.
            _python("-m", "pitasks.workers.private_start")
        elif os.getppid() == self._guardian:
            self._earlier = self._earlier or self._alike()
            os.kill(self._guardian, signal.SIGUSR1)


def _python(*arguments: str) -> None:
    done = subprocess.run([sys.executable, "-P", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise Refused(f"the new version can't start: {done.stderr.strip().splitlines()[-1:]}", "install it again")
