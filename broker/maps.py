"""Maps in the broker: their items' text, and the items that have ended. See lua/lib/maps.lua."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.requests import Request, command, each
from pitasks.records.errors import UnknownTask
from pitasks.records.items import spelt, unspelt
from pitasks.records.results import Ending
from pitasks.records.states import Reason

# Until the launch makes it last.
_UPLOAD_MS = 600_000
_PAGE = 2000


class Ended(NamedTuple):
    number: int
    reason: Reason
    # Where all of its output is.
    output: Literal["none", "result", "log"]


def item_id(map_id: str, number: int) -> str:
    """Items count from 1. A digest, so that no launcher can pick a map's id to give an item that of another task."""
    return "b" + hashlib.sha1(f"{map_id}.{number}".encode(), usedforsecurity=False).hexdigest()[:14]


def packed(items: Iterable[bytes]) -> bytes:
    return spelt(b"\0".join([*items, b""])).encode()


def unpacked(items: bytes) -> list[bytes]:
    return unspelt(items.decode(errors="replace")).split(b"\0")[:-1]


def storing_items(map_id: str, items: bytes) -> Request[object]:
    """Goes ahead of the map's launch."""
    return command(object, "SET", keys.MAP_ITEMS + map_id, items, "NX", "PX", _UPLOAD_MS)


def items_of(broker: Broker, map_id: str) -> list[bytes]:
    stored = broker.run(command(bytes | None, "GET", keys.MAP_ITEMS + map_id))
    if stored is None:
        raise UnknownTask(f"the items of {map_id} have expired", "launch it anew")
    return unpacked(stored)


def ended_pages(broker: Broker, map_id: str, start: int = 0) -> Iterator[list[Ended]]:
    """Its items in the order in which they ended, after the first `start`."""
    while entries := broker.run(command(list[str], "LRANGE", keys.MAP_ENDED + map_id, start, start + _PAGE - 1)):
        yield msgspec.convert([entry.split() for entry in entries], list[Ended], strict=False)
        if len(entries) < _PAGE:
            return
        start += _PAGE


def short_outputs(broker: Broker, map_id: str, numbers: Sequence[int]) -> dict[int, bytes]:
    """Of items whose output is all in their results. This spares Redis and the reader the rest of each."""
    asked = each(command(Ending | None, "HGET", keys.TASK + item_id(map_id, number), "ending") for number in numbers)
    endings = broker.run(asked) if numbers else []
    return {number: ending.output.encode() for number, ending in zip(numbers, endings, strict=True) if ending}
