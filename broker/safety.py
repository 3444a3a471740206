"""What makes a Redis unfit for a worker, which gives a shell to whoever can write to it."""

import copy
import ipaddress
import re
from collections.abc import Mapping

from pitasks.broker import clones, keys
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.broker.wire import ask, explain
from pitasks.records.errors import BrokerDown, BrokerError

_OLDEST_MAJOR_VERSION = 7
# From these on, a server is known to replay its append-only file without asking what `default` may do.
_REPLAYS_FREELY = {"valkey_version": (9, 1, 2), "redis_version": (8, 6, 2)}
_LISTENING_SETTINGS = ("bind", "port", "tls-port", "tls-auth-clients", "protected-mode")
_FIX = "give it a password (requirepass, or an ACL user), or bind it to 127.0.0.1"


def unsafe_reasons(broker: Broker) -> list[str]:
    """Each is one line, with its fix after the last semicolon."""
    info = broker.info("server", "memory", "persistence")
    try:
        return unfit_reasons(info) or _exposure(broker.address) or _loss_at_restart(broker, info)
    except OSError as error:
        raise error if isinstance(error, BrokerError) else explain(error, broker.address) from None


def refuse_if_unsafe(broker: Broker) -> None:
    if broker.address.is_link:  # It leads to a private broker, whose door gave this machine its id.
        return
    for reason in unsafe_reasons(broker):
        raise BrokerError(f"refusing to work for {broker.address}: {reason}")
    # Not its sessions: those are no reason for a worker that was here first to lose its tasks.
    if clones.has_copied_worker(broker):
        raise clones.refusal(broker)


def unfit_reasons(info: Mapping[str, str]) -> list[str]:
    """From the fields of INFO."""
    reasons = []
    version, policy = info.get("redis_version", "7"), info.get("maxmemory_policy", "noeviction")
    if int(version.partition(".")[0]) < _OLDEST_MAJOR_VERSION:
        reasons.append(f"its version, {version}, is too old; use Redis 7 or later, or Valkey")
    if (mode := info.get("redis_mode") or info.get("server_mode", "standalone")) != "standalone":
        reasons.append(f"it runs in {mode} mode; use a single server")
    if policy != "noeviction":
        reasons.append(f"its eviction policy, {policy}, could drop tasks; set `maxmemory-policy noeviction`")
    return reasons


def _loss_at_restart(broker: Broker, info: Mapping[str, str]) -> list[str]:
    program = "valkey_version" if "valkey_version" in info else "redis_version"
    version = tuple(map(int, re.findall(r"\d+", info.get(program, ""))))
    if info.get("aof_enabled") != "1" or version >= _REPLAYS_FREELY[program]:
        return []
    try:
        verdict = broker.call("ACL", "DRYRUN", "default", "HSET", keys.NOTHING, "field", "value")
    except BrokerDown:
        raise
    except BrokerError:  # It won't say.
        return []
    cause = "it replays its append-only file as the user `default`, who may not write, so a restart loses every task"
    return [] if verdict == b"OK" else [f"{cause}; set `user default off ~* &* +@all`, which still lets nobody in"]


def _exposure(address: Address) -> list[str]:
    # The URL's password proves nothing: a server that needs none accepts any.
    anonymous = copy.copy(address)
    anonymous.username, anonymous.password, anonymous.db = None, None, 0
    anyone_may_write = not str(ask(anonymous, "DEL", keys.NOTHING)).startswith(("NOAUTH", "NOPERM"))
    if address.password and not anyone_may_write:
        return []
    reply = ask(anonymous if anyone_may_write else address, "CONFIG", "GET", *_LISTENING_SETTINGS)
    flat = [word.decode() for word in reply] if isinstance(reply, list) else []
    settings = dict(zip(flat[::2], flat[1::2], strict=True))
    if not anyone_may_write:  # Protected mode guards the default user only.
        settings.pop("protected-mode", None)
    has_certificate = address.uses_tls and address.options.get("ssl_certfile")
    if (has_certificate or _is_reached_by_loopback(address)) and not listens_beyond_loopback(settings):
        return []
    return [f"it needs no password, and {'is' if 'bind' in settings else 'may be'} reachable beyond loopback; {_FIX}"]


def listens_beyond_loopback(settings: Mapping[str, str]) -> bool:
    """Whether a client with no password or certificate can get in from elsewhere. If it won't say, assume so."""
    if "bind" not in settings:
        return True
    has_open_tls_port = settings.get("tls-port", "0") != "0" and settings.get("tls-auth-clients") != "yes"
    if settings.get("protected-mode") == "yes" or (settings.get("port") == "0" and not has_open_tls_port):
        return False
    return not all(_is_loopback(host.removeprefix("-")) for host in settings["bind"].split())


def _is_reached_by_loopback(address: Address) -> bool:
    with address.connect() as sock:
        return bool(address.path) or _is_loopback(sock.getpeername()[0])


def _is_loopback(host: str) -> bool:
    try:
        found = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(found, "ipv4_mapped", None) or found).is_loopback
