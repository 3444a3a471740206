"""The options that decide when, where and how often a task runs, and with how much memory."""

from pitasks.broker import fleet
from pitasks.broker.connection import Broker
from pitasks.broker.queues import shortfall
from pitasks.machine.identity import this_machine
from pitasks.machine.resources import given_resources, take_stock
from pitasks.records import limits
from pitasks.records.errors import BadInput, Refused
from pitasks.records.resources import PRIORITIES, parse_amounts, parse_memory, stored_needs
from pitasks.tasks.options import LaunchOptions


def checked(options: LaunchOptions) -> tuple[int, str | None, int, int | None]:
    """The priority, needs, retries and memory limit, as they are stored."""
    priority, retries = options.get("priority") or "normal", int(options.get("retries") or 0)
    if priority not in PRIORITIES:
        raise BadInput(f"bad priority {priority[:40]!r}: use high, normal or low")
    if not 0 <= retries <= limits.RETRIES:
        raise BadInput(f"bad retries {retries}: give a number from 0 to {limits.RETRIES}")
    needs = stored_needs(parse_amounts(options.get("needs") or "", "needs"))
    return PRIORITIES[priority], needs, retries, parse_memory(options.get("max_memory") or 0, "max-memory") or None


def refuse_if_too_large(broker: Broker, queue: str, needs: str) -> None:
    """For this machine's own queue. A shared one may yet get a larger worker, so there the launch only says so."""
    if queue != this_machine().queue:
        return
    sizes = [worker.has for worker in fleet.list_workers(broker) if queue in worker.queues]
    if broker.embedded and not sizes:  # Its worker is still starting.
        sizes = [take_stock(given_resources()).amounts]
    if cause := shortfall(needs, sizes):
        fix = "set `has` in config.toml and run `pitasks down`" if broker.embedded else "give its worker --has"
        raise Refused(f"no worker here could ever fit it: {cause}", f"ask for less, use <<option:on>>, or {fix}")
