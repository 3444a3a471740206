"""How a worker is set up."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from pitasks.broker.address import Address
from pitasks.broker.fleet import WorkerPlan
from pitasks.broker.private.embedded import Embedded
from pitasks.machine import settings
from pitasks.machine.identity import digest, new_token, remember_machine, this_machine
from pitasks.machine.liveness import this_boot
from pitasks.machine.resources import given_resources, memory_kept_free, take_stock
from pitasks.records.resources import Amounts
from pitasks.records.version import VERSION

OWN_SLOTS = 256
AGENT_SLOTS = 16
LEASE_SECONDS = 30.0


@dataclass(frozen=True)
class Options:
    address: Address
    # Shared queues. Its machine's own are always served.
    queues: tuple[str, ...] = ("default",)
    name: str | None = None
    # One cap for all tasks. Too low, and tasks queue behind slow ones; too high, and they fight for the machine.
    slots: int | None = None
    # If it is given, it loses even the tasks that were sent to this machine. Too short, and a stall loses its tasks;
    # too long, and a vanished machine's tasks look alive for that long.
    lease: float | None = None
    pass_env: tuple[str, ...] = ()
    # Resources, beside or in place of those that it detects.
    has: Amounts = field(default_factory=dict)
    # With less free memory it starts no task. Too low, and the system kills processes; too high, and memory lies idle.
    keep_free: int | None = None
    # For the private broker's worker: its lock file, and the process at which its launcher's sandbox began.
    lock: Path | None = None
    sandbox: str | None = None

    @property
    def embedded(self) -> bool:
        return self.lock is not None

    def new_plan(self) -> WorkerPlan:
        """Each start has a name of its own, which is also the token that fences its outcomes."""
        machine = this_machine()
        remember_machine()
        # With a shared broker, a name that this machine has given up may be another's by now.
        names = [machine.host, machine.first_host] if self.embedded else [machine.host]
        stock = take_stock(self.has)
        return WorkerPlan(
            name=f"{self.name or machine.host}.{new_token()[:8]}",
            host=machine.host,
            machine=machine.id,
            boot=this_boot(),
            user=machine.user,
            pid=os.getpid(),
            version=VERSION,
            queues=list(dict.fromkeys([machine.queue, *names, *self.queues])),
            own=self.slots or OWN_SLOTS,
            shell=stock.amounts["cpu"],
            agent=AGENT_SLOTS,
            one_cap=bool(self.slots),
            lease=self.lease or LEASE_SECONDS,
            loses_all=self.lease is not None,
            log_dir=str(self.folder("logs")),
            embedded=self.embedded,
            has=stock.amounts,
            gpus=stock.gpus,
            given=[] if self.embedded else list(self.has),  # A private broker's workers share one setting.
        )

    def folder(self, use: str) -> Path:
        """Local state that belongs to this broker."""
        return settings.private_dir("workers", digest(str(self.address), this_machine().id)[:12], use)


def private_options() -> Options:
    lock, sandbox = sys.argv[1:]
    address = Address(Embedded(Path(os.environ["PITASKS_DAEMON"])).url)
    return Options(address, has=given_resources(), keep_free=memory_kept_free(), lock=Path(lock), sandbox=sandbox)
