"""A worker's life: it joins its contact, its outbox and its runs together, and drains when told to."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from pitasks.broker import fleet
from pitasks.broker.fleet import DrainOrder, WorkerPlan
from pitasks.broker.link import Link
from pitasks.broker.private.embedded import Embedded
from pitasks.broker.requests import PING
from pitasks.broker.rq_mirror import Mirror
from pitasks.broker.safety import refuse_if_unsafe
from pitasks.broker.stored import Stop
from pitasks.broker.working import Assigned
from pitasks.records.errors import BrokerError
from pitasks.tasks import environment
from pitasks.workers.contact import Contact
from pitasks.workers.gauges import Gauges
from pitasks.workers.options import Options
from pitasks.workers.outbox import Outbox
from pitasks.workers.runs import Runs
from pitasks.workers.services import Services
from pitasks.workers.worker import Worker
from pitasks.workers.worker_log import log
from pitasks.workspaces.looking_ahead import look_ahead

_URGENCY: tuple[DrainOrder | None, ...] = (None, "retire", "drain", "cancel")
# How long a worker that must stop now waits for Redis. After that its outcomes stay on disk for the next worker.
_LAST_WAIT_SECONDS = 2.0


class Service:
    def __init__(
        self, options: Options, plan: WorkerPlan, mirror: Mirror | None, guardian: int | None, only: Sequence[str] = ()
    ) -> None:
        """With `only`, it runs just those tasks and then returns."""
        self.options, self.plan, self.mirror, self._only = options, plan, mirror, only
        self.contact = Contact(options.address, plan, self._on_claim)
        self.outbox = Outbox(plan.name, self.contact, mirror, self._on_settled)
        self.worker = Worker(options, plan, self.contact, self.outbox, guardian)
        self.gauges = Gauges(plan.name, options.keep_free)
        self._runs = Runs(self.worker, mirror)
        self._services = Services(self.worker, self._runs.running)
        environment.note_served(options.address, plan.queues)
        self.draining: DrainOrder | None = "retire" if only else None
        self._has_enrolled = False
        # Set when a worker that is draining may have come nearer to its end.
        self._changed = asyncio.Event()

    async def run(self) -> None:
        contact = asyncio.create_task(self.contact.stay_connected(self._join))
        leaving = asyncio.create_task(self._leave_when_drained())
        try:
            for done in (await asyncio.wait([contact, leaving], return_when=asyncio.FIRST_COMPLETED))[0]:
                done.result()
        finally:
            contact.cancel()
            leaving.cancel()
            await asyncio.wait([contact, leaving])
            self._runs.close()
            self.worker.broker.disconnect()

    def drain(self, order: DrainOrder) -> None:
        if _URGENCY.index(order) > _URGENCY.index(self.draining):
            log.info("%s", "cancelling all tasks" if order == "cancel" else "finishing its tasks, and taking no more")
            self.draining = order
            if lock := self.options.lock:
                Embedded(lock.parent.parent).step_aside(lock)
            self.contact.send(fleet.drain(worker=self.plan.name, order=order))
        self._changed.set()

    def drain_from_thread(self, order: DrainOrder) -> None:
        self.worker.loop.call_soon_threadsafe(self.drain, order)

    def abandon(self, why: str) -> None:
        """Ends every task as lost, at once, and then the worker."""
        self._runs.stop_all(Stop("lost", why=why), grace=0.3)
        self.drain("cancel")

    @property
    def is_running_tasks(self) -> bool:
        return bool(self._runs.running)

    def announce(self) -> None:
        """Renews RQ's view of this worker. It blocks."""
        if self.mirror:
            self.mirror.announce(is_busy=self.is_running_tasks)

    async def _join(self, link: Link, is_return: bool) -> None:
        if is_return:
            await asyncio.to_thread(self._start_afresh)
        assigned = await self.contact.enrol([*self._only, *self._runs.running, *self.outbox.unconfirmed])
        with contextlib.suppress(BrokerError):  # A duty repeats it.
            await asyncio.to_thread(self.announce)
        with contextlib.suppress(OSError):  # Likewise, but this must come before its first claim.
            await link.call(self.gauges.read())
        if self.draining:
            await link.call(fleet.drain(worker=self.plan.name, order=self.draining))
        if is_return:
            log.info("back in contact")
        self.contact.begin()
        self.outbox.resume()
        self._runs.resume(assigned)
        await link.call(PING)  # Its answer comes after every task that `resume` asked about.
        self._has_enrolled = True
        self._on_settled([])

    def _start_afresh(self) -> None:
        """Its idle connections are likely as dead as the link was, and Redis may be back with other settings."""
        self.worker.broker.disconnect()
        if self.mirror:
            self.mirror.drop_idle_connections()
        if not (self.options.embedded or self._only):
            refuse_if_unsafe(self.worker.broker)

    def _on_claim(self, claimed: list[Assigned], wake_ups: list[str], order: DrainOrder | None) -> None:
        self._runs.take(claimed)
        for word in wake_ups:
            if word.startswith("copy "):
                asyncio.get_running_loop().run_in_executor(None, look_ahead, word.removeprefix("copy "))
            else:  # An invitation to a stream, or the id of a task that has orders.
                (self._services.take if word.startswith("{") else self._runs.ask_for_orders)(word)
        if order:
            self.drain(order)

    def _on_settled(self, claimed: list[Assigned]) -> None:
        self._runs.take(claimed)
        if self.draining:
            self._changed.set()

    async def _leave_when_drained(self) -> None:
        runs, unconfirmed, give_up_at = self._runs, self.outbox.unconfirmed, None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.2 if self.draining else None):
                    await self._changed.wait()
            self._changed.clear()
            only_persistent = all(run.state.persistent for run in runs.running.values())
            if self.draining == "cancel" or (self.draining == "drain" and only_persistent):
                runs.stop_all(Stop("cancelled", "task-system", f"its worker on {self.plan.host} was shut down"))
            if runs.running or runs.handing_on or (self._only and not self._has_enrolled):
                continue
            if self._services.is_serving and self.draining != "cancel":
                continue
            if not unconfirmed and await self._sign_off():
                return
            if self.draining == "cancel" or not unconfirmed:
                give_up_at = give_up_at or time.monotonic() + _LAST_WAIT_SECONDS
                if time.monotonic() > give_up_at:
                    return

    async def _sign_off(self) -> bool:
        """False while the broker is away, or says that a claim is still on its way here."""
        self.outbox.flush_mirror()
        try:
            return await self.contact.call(fleet.dismiss_worker(worker=self.plan.name))
        except BrokerError:
            return False
