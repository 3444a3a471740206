"""Stopping the private broker."""

import contextlib
import time
from signal import SIGCONT, SIGKILL, SIGTERM

from pitasks.broker import fleet, migration
from pitasks.broker.connection import Broker, connect
from pitasks.broker.private.added import AddedMachines
from pitasks.broker.private.embedded import Embedded
from pitasks.broker.private.processes import signal_workers
from pitasks.broker.requests import each
from pitasks.machine.patience import within
from pitasks.records.errors import BadInput, BrokerError, Refused

# A worker takes 8 s at most to stop its tasks, and 2 s more if it can't report them.
_WORKER_EXIT_SECONDS = 12
_CLEAN_UP_SECONDS = 3
_SIGNAL_EVERY_SECONDS = 0.5


def down(url: str | None = None, *, force: bool = False) -> bool:
    """Stops the private worker and server. False if neither was running.

    With `force`, running tasks are cancelled, and it needs neither to answer. Queued ones are kept for the next start.
    """
    broker = connect(url)
    embedded = broker.embedded
    if not embedded:
        raise BadInput(f"pitasks did not start {broker.address}, so it won't stop it; unset PITASKS_URL or drop --url")
    # A worker that is suspended can't stop its tasks, and may hold the start lock.
    if not (signal_workers(embedded.home, SIGCONT) or embedded.any_worker_is_running() or embedded.server.exists()):
        return False
    plain = Broker(broker.address)
    if not force:
        with embedded.stopping(on_purpose=False):
            embedded.server.ensure()
        if count := fleet.unfinished_count(plain) + migration.running_count(broker.address):
            raise Refused(f"{count} task{'s have' if count > 1 else ' has'} not ended; wait, or add --force to cancel")
    with embedded.stopping(on_purpose=True):
        try:
            embedded.server.ensure()  # The workers have outcomes to store.
        except BrokerError:
            embedded.server.stop()
        _stop_added_machines(embedded, plain)
        _stop_workers(embedded, plain)
        embedded.server.stop()
        machines = AddedMachines(embedded.home)
        for machine in machines.all():
            machines.stop_link(machine.name)
    plain.disconnect()
    broker.disconnect()
    return True


def _stop_added_machines(embedded: Embedded, broker: Broker) -> None:
    """One that is out of touch finds the order when it is next linked."""
    machines = AddedMachines(embedded.home)

    def workers() -> list[fleet.WorkerInfo]:
        return [worker for worker in fleet.list_workers(broker, starts_nothing=True) if worker.is_added]

    with contextlib.suppress(BrokerError):
        if machines.all():
            broker.attempt(each(fleet.drain(worker=one.name, order="cancel") for one in workers()))
            within(_WORKER_EXIT_SECONDS, lambda: all(machines.trouble(one.host) for one in workers()), pause=0.02)


def _stop_workers(embedded: Embedded, broker: Broker) -> None:
    """Asks through the broker, then by signal, and at last leaves the clearing up to a guardian."""

    def have_left() -> bool:
        return not (embedded.any_worker_is_running() or signal_workers(embedded.home))

    deadline = time.monotonic() + _WORKER_EXIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BrokerError):
            workers = fleet.list_workers(broker, starts_nothing=True)
            broker.attempt(each(fleet.drain(worker=one.name, order="cancel") for one in workers if one.embedded))
        if within(_SIGNAL_EVERY_SECONDS, have_left):
            return
        signal_workers(embedded.home, SIGTERM, SIGCONT)
    for guardians in (False, True):
        signal_workers(embedded.home, SIGKILL, guardians=guardians)
        if within(_CLEAN_UP_SECONDS, have_left):
            return
    raise BrokerError("a private worker can't be stopped from here; run this again outside any sandbox")
