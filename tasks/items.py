"""Reads a map's items: as they end, or all of them in their order."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pitasks.broker import maps, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.maps import Ended
from pitasks.broker.requests import batches
from pitasks.broker.sessions import Caller
from pitasks.broker.tasks import Details
from pitasks.records.errors import BadInput
from pitasks.records.items import spelt
from pitasks.records.results import Head, Outcome, Result
from pitasks.relay.waiting import Waiting

T = TypeVar("T")
# Items that end in quick succession come several to a round trip.
_GATHER_SECONDS = 0.04


def rounds(
    broker: Broker,
    details: Details,
    read: Callable[[Broker, str, list[Ended]], list[T]],
    goes_on: Callable[[Details], bool],
) -> Iterator[tuple[Details, list[T]]]:
    """The map as it stands, with what `read` makes of the items that have ended since the last round.

    There are more until the map has ended, or `goes_on` no longer holds of it. Once it waits, it sits out any outage.
    """
    map_id, seen, is_following = details.state.id, 0, False
    with Waiting(broker, Caller(details.state.session), [map_id], "follow") as waiting:
        while True:
            try:
                # Asked first, so that no item can end between this and the last look.
                is_last = details.result.outcome or not goes_on(details)
                for page in maps.ended_pages(broker, map_id, seen):
                    found, seen = read(broker, map_id, page), seen + len(page)
                    yield details, found
                if is_last:
                    return
                yield details, []
                began, is_following = time.monotonic(), True
                waiting.poll(None if waiting.pending else 0.1)
                if waiting.pending:
                    time.sleep(max(0, began + _GATHER_SECONDS - time.monotonic()))
                details = tasks.look_at(broker, map_id)
            except ConnectionError:
                if not is_following:
                    raise
                waiting.poll(0.1)


def looks(broker: Broker, map_id: str, ended: list[Ended]) -> list[Details]:
    return list(filter(None, tasks.look(broker, [maps.item_id(map_id, one.number) for one in ended])))


def outputs(broker: Broker, map_id: str, ended: list[Ended]) -> list[tuple[int, bytes | Details]]:
    """The number of each item that printed something, with all of that or else with what leads to its log."""
    short = maps.short_outputs(broker, map_id, [one.number for one in ended if one.output == "result"])
    logged = looks(broker, map_id, [one for one in ended if one.output == "log"])
    found: dict[int, bytes | Details] = {**short, **{details.state.item: details for details in logged}}
    return [(one.number, found[one.number]) for one in ended if one.number in found]


def in_order(broker: Broker, map_id: str) -> Iterator[Result]:
    """Each item's result so far. One that is not stored is queued or, once its map has ended, cancelled."""
    whole = tasks.look_at(broker, map_id).result
    if whole.item_count is None:
        raise BadInput(f"{map_id} is not a map, so it has no items")
    shared: dict[str, Any] = {name: getattr(whole, name) for name in Head.__struct_fields__}
    del shared["id"], shared["name"]
    shared |= {"delivers": False, "triggers_run": False, "wake_capable": False, "created_at": whole.created_at}
    shared |= {"status": "terminal" if whole.outcome else "running"}
    shared |= {"outcome": whole.outcome and Outcome("aborted", "cancelled")}
    for page in batches(list(enumerate(maps.items_of(broker, map_id), 1))):
        ids = [maps.item_id(map_id, number) for number, _ in page]
        for item_id, (_, text), details in zip(ids, page, tasks.look(broker, ids), strict=True):
            yield details.result if details else Result(**shared, id=item_id, name=spelt(text))
