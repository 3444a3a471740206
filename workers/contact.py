"""A worker's links to Redis, and the lease that it renews over them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing
from typing import TypeVar

from pitasks.broker import working
from pitasks.broker.address import Address
from pitasks.broker.fleet import DrainOrder, WorkerPlan
from pitasks.broker.link import Link
from pitasks.broker.requests import Request, pair
from pitasks.broker.reservations import wake_ups
from pitasks.broker.working import Assigned
from pitasks.machine.identity import new_token
from pitasks.records.errors import BrokerDown, PitasksError
from pitasks.workers.worker_log import log

RETRY_SECONDS = 1.0
_SILENCE_SECONDS = 6.0
# Well under the minute for which Redis keeps a wake-up.
_STALL_SECONDS = 30.0
T = TypeVar("T")
# Takes the tasks that were claimed, its wake-ups, and any order to drain.
OnClaim = Callable[[list[Assigned], list[str], DrainOrder | None], None]


class Contact:
    """There are two links: one for calls, and one that waits in Redis for a wake-up and then claims."""

    def __init__(self, address: Address, plan: WorkerPlan, on_claim: OnClaim) -> None:
        self._address, self._plan, self._on_claim = address, plan, on_claim
        self._beat_seconds = min(1.0, plan.lease / 4)
        self._last_beat = 0.0
        self.is_up = False
        # Of the latest enrolment: the token that fences its claims, and the server's time.
        self.token, self.enrolled_at = "", 0

    async def call(self, request: Request[T]) -> T:
        """One try. Raises `BrokerDown` while Redis is away."""
        if not self.is_up:
            raise BrokerDown("the worker is not connected")
        return await self._calls.call(request)

    def send(self, request: Request[T], on_reply: Callable[[T | PitasksError], object] | None = None) -> None:
        """One try, ahead of any outcome that is reported later. Dropped while Redis is away."""
        if self.is_up:
            self._calls.send(request, on_reply)

    def has_lease(self) -> bool:
        """If that is in doubt, it enrols again."""
        if time.time() - self._last_beat < self._plan.lease:
            return True
        self._claims.close(TimeoutError("its lease may have run out"))
        return False

    async def stay_connected(self, join: Callable[[Link, bool], Awaitable[None]]) -> None:
        """`join` gets each new link for calls, and whether there was an outage. It must `enrol`, and then `begin`."""
        pause, last_cause = 0.0, ""
        while True:
            began = time.monotonic()
            try:
                with ExitStack() as links:
                    self._calls = links.enter_context(closing(await Link.open(self._address)))
                    self._claims = links.enter_context(closing(await Link.open(self._address)))
                    await join(self._calls, bool(last_cause))
                    cause = str(await self._until_one_fails(self._calls, self._claims))
            except PitasksError as error:
                cause = str(error)
            finally:
                self.is_up = False
            if cause != last_cause:
                log.warning("out of contact; its tasks run on: %s", cause)
            last_cause = cause
            pause = 0.01 if time.monotonic() - began > 1 else min(2 * pause + 0.01, self._beat_seconds / 2)
            await asyncio.sleep(pause)

    async def enrol(self, has: Sequence[str]) -> set[str]:
        """Returns the tasks that the broker says are this worker's."""
        self.token, self._last_beat = new_token(), time.time()
        self.enrolled_at, assigned = await self._calls.call(working.enrol(link=self.token, plan=self._plan, has=has))
        return assigned

    def begin(self) -> None:
        self.is_up = True
        self._claim(0)

    async def _until_one_fails(self, *links: Link) -> Exception:
        # A dead connection is noticed after one or two of these, which must be well within the lease.
        patience = min(_SILENCE_SECONDS, self._beat_seconds + self._plan.lease / 6)
        closings = [link.closed for link in links]
        while True:
            waiting = {link: link.replies for link in links if link.is_waiting}
            done, _ = await asyncio.wait(closings, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if done:
                return done.pop().result()
            for link, replies in waiting.items():
                if link.replies == replies:
                    link.close(TimeoutError("it stopped answering"))

    def _claim(self, wait_seconds: float) -> None:
        """The claim waits in Redis behind the wait for a wake-up, so a launch reaches an idle worker in one hop."""
        link, name, asked_at = self._claims, self._plan.name, time.time()

        def answered(reply: tuple[list[bytes], tuple[DrainOrder | None, list[Assigned]] | None] | PitasksError) -> None:
            if isinstance(reply, PitasksError):
                return link.close(reply)
            words, claimed = reply
            if claimed is None:
                return link.close(ConnectionResetError("it gave this worker up"))
            if time.time() - asked_at > min(self._plan.lease, _STALL_SECONDS):
                return link.close(TimeoutError("this worker was stalled, and may have missed an order"))
            self._last_beat = asked_at
            order, tasks = claimed
            self._on_claim(tasks, [word.decode() for word in words if word], order)
            self._claim(self._beat_seconds)

        link.send(pair(wake_ups(name, wait_seconds, 1000), working.claim(worker=name, link=self.token)), answered)
