"""Carries one connection's requests to Redis, as far as its grant allows, and the replies back."""

import contextlib
import hashlib
import socket
from collections.abc import Iterator
from functools import cache

import hiredis
import msgspec

from pitasks.broker.address import Address
from pitasks.broker.door.grant import Answered, Grant, all_scripts
from pitasks.broker.door.streaming import relay
from pitasks.broker.requests import Callers, Declared
from pitasks.broker.scripts import Command
from pitasks.broker.wire import Wire
from pitasks.machine.named_pipes import Pipes
from pitasks.records.errors import BrokerError, PitasksError, Refused, UnknownTask
from pitasks.records.limits import MIB

# Over twice the largest prompt or input.
_MOST_UNREAD_BYTES = 32 * MIB
_MOST_SCRIPTS = 1000
_REPLY_SECONDS = 60
_LOOK_SECONDS = 0.5


Connection = socket.socket | Pipes


def serve(stream: Connection, address: Address, grant: Grant) -> None:
    """Blocks until either side closes. An outage closes the stream, just as Redis would have."""
    with (
        contextlib.closing(stream),
        contextlib.suppress(OSError, BrokerError, hiredis.ProtocolError),
        contextlib.closing(Wire(address)) as wire,
    ):
        stream.settimeout(_LOOK_SECONDS)
        loaded: dict[bytes, Declared] = {}
        reader = hiredis.Reader()
        for requests in _batches(stream, reader, grant):
            if channel := _subscribed_to(requests[0], grant, wire):
                wire.close()
                return relay(stream, reader, requests[1:], address, channel, grant)
            checked = [_check(request, grant, wire, loaded) for request in requests]
            replies = iter(wire.exchange([one for one in checked if not isinstance(one, Answered)], _REPLY_SECONDS))
            answers = (one.reply if isinstance(one, Answered) else next(replies) for one in checked)
            unsent = memoryview(b"".join(map(_encode, answers)))
            while unsent and not grant.is_revoked:
                with contextlib.suppress(TimeoutError):
                    unsent = unsent[stream.send(unsent) :]


def _subscribed_to(request: object, grant: Grant, wire: Wire) -> bytes | None:
    """None for any other request, and for one that is not allowed, which is then refused like any other."""
    match request:
        case [b"SUBSCRIBE", bytes(channel)]:
            with contextlib.suppress(Refused, UnknownTask, ValueError):
                grant.check_channel(channel, wire)
                return channel
    return None


def _batches(stream: Connection, reader: hiredis.Reader, grant: Grant) -> Iterator[list[object]]:
    unread = 0
    while unread < _MOST_UNREAD_BYTES:
        try:
            data = stream.recv(65536)
        except TimeoutError:
            data = None
        if data == b"":
            return
        reader.feed(data or b"")
        unread += len(data or b"")
        if requests := list(iter(reader.gets, False)):
            unread = 0
            yield requests
        if grant.is_revoked:  # Only now, so that what its program sent last, such as an acknowledgement, is read.
            return


def _check(request: object, grant: Grant, wire: Wire, loaded: dict[bytes, Declared]) -> Command | Answered:
    try:
        if not (isinstance(request, list) and request and all(isinstance(word, bytes) for word in request)):
            raise Refused("that is not a command")
        if request[0] not in (b"EVAL", b"EVALSHA"):
            return grant.narrow_command(request, wire)
        declared = loaded.get(request[1]) if request[0] == b"EVALSHA" else _load(request[1], grant.callers, loaded)
        if declared is None:
            raise Refused(f"{grant.summary}, and only with its worker's version of pitasks")
        arguments = declared.by_name(request[3:])
        grant.narrow_script(declared, arguments, wire)
        return (declared.script, *(word for words in arguments.values() for word in words))
    except BrokerError:
        raise
    except PitasksError as error:
        return Answered(hiredis.ReplyError(f"{'UNKNOWN' if isinstance(error, UnknownTask) else 'REFUSED'} {error}"))
    except (ValueError, IndexError, msgspec.DecodeError) as error:
        return Answered(hiredis.ReplyError(f"REFUSED {grant.summary}, and that request is not well formed: {error}"))


def _load(source: bytes, callers: tuple[Callers, ...], loaded: dict[bytes, Declared]) -> Declared | None:
    """What runs is always our own script. So a worker of the last version can still report, after an upgrade."""
    declared = _by_heading(callers).get(source[: source.find(b"\n") + 1])
    if declared and len(loaded) < _MOST_SCRIPTS:
        loaded[hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()] = declared
    return declared


@cache
def _by_heading(callers: tuple[Callers, ...]) -> dict[bytes, Declared]:
    return {one.script.heading.encode(): one for one in all_scripts().values() if one.callers in callers}


def _encode(reply: object) -> bytes:
    if isinstance(reply, list):
        return b"*%d\r\n" % len(reply) + b"".join(map(_encode, reply))
    if isinstance(reply, bytes):
        return b"$%d\r\n%b\r\n" % (len(reply), reply)
    if isinstance(reply, int):
        return b":%d\r\n" % reply
    return b"$-1\r\n" if reply is None else b"-%b\r\n" % " ".join(str(reply).split()).encode(errors="replace")
