"""A task's raw output in Redis: both ends, as pieces that each know their offset."""

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.requests import command, each
from pitasks.records import limits
from pitasks.records.logs import Channel, Piece, clip

_Entries = list[tuple[str, list[bytes]]]


def read_pieces(broker: Broker, task_id: str, channel: Channel, start: int, end: int, attempt: int = 1) -> list[Piece]:
    """What Redis still has of the bytes from `start` up to `end`."""
    first = max(0, start - limits.REDIS_LOG_PIECE)
    name = task_id if attempt == 1 else f"{task_id}:{attempt}"
    ends = [f"{keys.LOG}{name}:{channel}:{part}" for part in ("head", "tail")]
    entries = broker.run(each(command(_Entries, "XRANGE", key, first, max(first, end - 1)) for key in ends))
    return clip([(int(entry.partition("-")[0]), fields[1]) for part in entries for entry, fields in part], start, end)
