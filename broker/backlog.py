"""What a script had no time for, when one change reached a great many tasks. See lua/lib/chores.lua."""

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.requests import open_to, script


@open_to("tasks")
@script
def _catch_up() -> bool:
    """Does the next part of the backlog. Returns whether there is more."""


def catch_up(broker: Broker) -> None:
    """Sees it through, in short scripts. If this process dies first, a worker does."""
    while broker.run(_catch_up()):
        pass


def is_behind(broker: Broker) -> bool:
    return bool(broker.call("EXISTS", keys.BACKLOG, keys.UNTIDY))
