"""What makes a Redis unfit for a worker, which gives a shell to whoever can write to it."""

from pitasks.broker.connection import Broker


def unsafe_reasons(broker: Broker) -> list[str]:
    """Each is one line, with its fix."""
    memory = broker.call("INFO", "memory").decode()
    policy = memory.partition("maxmemory_policy:")[2].split()[0]
    if policy != "noeviction":
        return [f"its eviction policy, {policy}, could drop tasks; set `maxmemory-policy noeviction`"]
    return []
