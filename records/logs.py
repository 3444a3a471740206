"""Raw output, as pieces that each know their offset."""

import struct
from typing import Literal, NamedTuple, TypeAlias

# `out` has stdout and stderr merged, unless the launch asked to split them. Then `order` says how they alternated:
# at each change from one to the other it gains a `TURN`, with the sizes of the two so far.
Channel = Literal["out", "err", "order"]
TURN = struct.Struct(">QQ")
# On a pipe's stream, the first byte of each piece says whose the rest is.
PIPE_TAGS: dict[Channel, bytes] = {"out": b"1", "err": b"2"}
Piece: TypeAlias = tuple[int, bytes]
# In a stream from a worker, this comes before each piece's bytes.
OFFSET = struct.Struct(">Q")


class LogPart(NamedTuple):
    channel: Channel
    attempt: int
    start: int
    end: int


def clip(pieces: list[Piece], start: int, end: int) -> list[Piece]:
    clipped = ((max(offset, start), data[max(0, start - offset) : max(0, end - offset)]) for offset, data in pieces)
    return [piece for piece in clipped if piece[1]]
