"""A worker's periodic work. Each duty is a small blocking function, and they run on threads beside the loop."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from pitasks.broker import stalls
from pitasks.broker.connection import Broker
from pitasks.broker.owners import close_dead_sessions
from pitasks.broker.sessions import sweep_sessions
from pitasks.broker.strays import cancel_strays
from pitasks.broker.tasks import release_retries
from pitasks.records.errors import BrokerDown, PitasksError
from pitasks.schedules.duty import Scheduler
from pitasks.tasks.leases import LeaseWatch
from pitasks.workers.duties.added_worker import AddedWorker
from pitasks.workers.duties.disk import DiskKeeper
from pitasks.workers.duties.gauges import GaugeWatch
from pitasks.workers.duties.machine import MachineWatch
from pitasks.workers.duties.private_broker import PrivateBroker
from pitasks.workers.duties.private_worker import PrivateWorker
from pitasks.workers.duties.subagents import Subagents
from pitasks.workers.duties.upgrade import Upgrade
from pitasks.workers.recovery import recover
from pitasks.workers.service import Service
from pitasks.workers.worker_log import log
from pitasks.workspaces.duty import Workspaces

# Seconds between runs, and what to run.
Duty = tuple[float, Callable[[], object]]
_LOOK_SECONDS = 1
_HUNG_SECONDS = 30


def _by_thread(broker: Broker, service: Service) -> list[list[Duty]]:
    options = service.options
    # These take no time, so none delays another.
    quick: list[Duty] = [
        (1, partial(close_dead_sessions, broker)),
        (1, GaugeWatch(broker, service)),
        (5, lambda: None if service.draining else service.announce()),
    ]
    slow: list[Duty] = [
        (2, partial(recover, broker, options)),
        (2, DiskKeeper(broker, options, service.outbox).tend),
        (2, Subagents(broker, options)),
    ]
    git: list[Duty] = [(1, Workspaces(broker, service.plan.name))]
    if options.address.is_link:
        return [quick, slow, git, [(1, AddedWorker(service))]]
    # The upkeep of the whole broker, which is no business of an added machine's.
    quick += [(1, LeaseWatch(broker).look), (1, Scheduler(broker)), (1, MachineWatch(broker, service))]
    quick.append((1, partial(release_retries, broker)))
    slow += [(1, partial(cancel_strays, broker)), (3600, partial(sweep_sessions, broker))]
    slow.append((1, Upgrade(broker, service)))
    if not options.lock:
        return [quick, slow, git]
    return [[(1, PrivateBroker(broker, service).tend), *quick], slow, git, [(1, PrivateWorker(service, options.lock))]]


class Duties:
    """The worker's loop looks after the threads: it starts any that is missing, and reports what fails or hangs."""

    def __init__(self, broker: Broker, service: Service) -> None:
        self._service, self._is_over = service, threading.Event()
        self._groups = [_Group(duties, self._is_over) for duties in _by_thread(broker, service)]
        self._troubles: set[str] = set()
        self._is_clean_in_redis = True

    def __enter__(self) -> None:
        self._look()

    def __exit__(self, *exception: object) -> None:
        self._is_over.set()
        self._timer.cancel()

    def _look(self) -> None:
        self._timer = self._service.worker.loop.call_later(_LOOK_SECONDS, self._look)
        troubles = {trouble for group in self._groups for trouble in group.look()}
        for trouble in troubles - self._troubles:
            log.warning("%s", trouble)
        self._troubles = troubles
        if troubles or not self._is_clean_in_redis:
            self._is_clean_in_redis = False
            said = ", and ".join(sorted(troubles)).encode(errors="replace")
            report = stalls.report_trouble(worker=self._service.plan.name, trouble=said)
            self._service.contact.send(report, self._stored)

    def _stored(self, reply: object) -> None:
        self._is_clean_in_redis = reply is True


class _Group:
    """Duties that take turns on one thread."""

    def __init__(self, duties: Sequence[Duty], is_over: threading.Event) -> None:
        self._duties, self._is_over = duties, is_over
        self._thread = threading.Thread()
        self._failures: dict[int, str] = {}
        self._current: Callable[[], object] | None = None
        # Looks since the current duty began. Unlike a clock, they stand still while the worker is frozen.
        self._looks = 0

    def look(self) -> list[str]:
        """Starts the thread if it is not running, and says what is wrong."""
        if not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run, name="pitasks-duties", daemon=True)
            try:
                self._thread.start()
            except RuntimeError:
                return ["it can't start a thread for its duties, as at `ulimit -u`"]
        self._looks += 1
        troubles, current = list(self._failures.copy().values()), self._current
        if current and self._looks * _LOOK_SECONDS > _HUNG_SECONDS:
            troubles.append(f"its duty {_name(current)} has not returned for {_HUNG_SECONDS}s")
        return troubles

    def _run(self) -> None:
        due = [0.0] * len(self._duties)
        while not self._is_over.wait(max(0, min(due) - time.monotonic())):
            now = time.monotonic()
            for index, (seconds, duty) in enumerate(self._duties):
                if now >= due[index] - 0.1:
                    due[index] = now + (seconds if self._attempt(index, duty) else min(seconds, 5))

    def _attempt(self, index: int, duty: Callable[[], object]) -> bool:
        self._looks, self._current = 0, duty
        try:
            duty()
        except BrokerDown:
            return False  # The loop reports outages.
        except Exception as error:
            is_ours = isinstance(error, PitasksError)
            failure = f"its duty {_name(duty)} fails: {error if is_ours else repr(error)}"
            if not is_ours and failure != self._failures.get(index):
                log.exception("a duty failed")
            self._failures[index] = failure
            return False
        finally:
            self._current = None
        self._failures.pop(index, None)
        return True


def _name(duty: Callable[[], object]) -> str:
    work = duty.func if isinstance(duty, partial) else duty
    return getattr(work, "__qualname__", type(work).__name__)
