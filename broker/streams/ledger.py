"""One end of a stream, with no I/O: what it has sent, what it has had, and which frame comes next.

Frames may be lost or repeated. Pieces are numbered, and a sender keeps each until its peer has taken it. Every frame
says how far its sender has got, both ways. A receiver that sees a number ahead of its own reports the *round* in which
that was sent, and the sender goes back, once, in a new round.
"""

import os
import struct
from collections import deque
from enum import IntEnum
from typing import NamedTuple

from pitasks.records import limits

PIECE_BYTES = 256 * limits.KIB
LARGEST_PIECE_BYTES = limits.MIB
# How much may be sent and not yet taken. Redis drops a subscriber that stays 8 MiB behind.
WINDOW_BYTES = 4 * limits.MIB
# What a piece counts for beyond its bytes, so that a flood of tiny ones is bounded too.
_OVERHEAD_BYTES = 256
_HEADER = struct.Struct("!B??QQQQQII")


class Kind(IntEnum):
    DATA = 0
    END = 1
    ERROR = 2  # an end, with its cause
    # These have no number of their own.
    STATUS = 3
    GONE = 4


class Piece(NamedTuple):
    kind: int
    data: bytes = b""

    @property
    def cost(self) -> int:
        return len(self.data) + _OVERHEAD_BYTES


class _Header(NamedTuple):
    kind: int
    wants_status: bool
    is_beside_broker: bool
    sender: int
    receiver: int  # 0 until one has been heard
    number: int
    received: int
    taken: int
    round: int
    round_with_gap: int


class Ledger:
    def __init__(self, *, speaks_first: bool) -> None:
        self._id, self._speaks_first = int.from_bytes(os.urandom(8)), speaks_first
        self.peer = 0
        self.is_beside_broker = self.is_peer_beside_broker = self.is_peer_gone = False
        # Outwards. `_kept` starts at the first piece that the peer has not taken.
        self._kept: deque[Piece] = deque()
        self._kept_cost = self._sent = self._peer_received = self._peer_taken = 0
        self._round = 1
        # Inwards.
        self.inbox: deque[Piece] = deque()
        self._inbox_cost = self._received = self._unreported_cost = self._round_with_gap = 0
        self.has_peer_finished = False
        self._owes_status = self._wants_status = False

    @property
    def has_room(self) -> bool:
        return self._kept_cost < WINDOW_BYTES

    @property
    def added(self) -> int:
        return self._peer_taken + len(self._kept)

    @property
    def has_all_arrived(self) -> bool:
        return self._peer_received == self.added

    @property
    def has_frames(self) -> bool:
        return self._owes_status or self._has_piece_to_send

    @property
    def _has_piece_to_send(self) -> bool:
        return self._sent < self.added and bool(self.peer or self._speaks_first)

    def add(self, piece: Piece) -> None:
        self._kept.append(piece)
        self._kept_cost += piece.cost

    def take(self) -> Piece:
        """An end stays where it is, for the next call too."""
        if self.inbox[0].kind != Kind.DATA:
            return self.inbox[0]
        piece = self.inbox.popleft()
        self._inbox_cost -= piece.cost
        self._unreported_cost += piece.cost
        self._owes_status |= self._unreported_cost >= WINDOW_BYTES // 4
        return piece

    def report(self, *, asks: bool = False) -> None:
        """Makes a frame due. With `asks`, the peer answers at once, which brings any loss to light."""
        self._owes_status, self._wants_status = True, self._wants_status or asks

    def next_frame(self) -> tuple[bytes, bytes]:
        """A header and its data. Call it while `has_frames`."""
        if not self._has_piece_to_send:
            return self.header(Kind.STATUS), b""
        piece = self._kept[self._sent - self._peer_taken]
        header = self.header(piece.kind)
        self._sent += 1
        return header, piece.data

    def header(self, kind: int) -> bytes:
        who = (self._wants_status, self.is_beside_broker, self._id, self.peer)
        counts = (self._sent, self._received, self._received - len(self.inbox), self._round, self._round_with_gap)
        self._owes_status, self._wants_status, self._unreported_cost = False, False, 0
        return _HEADER.pack(kind, *who, *counts)

    def hear(self, frame: bytes) -> bool:
        """False for a frame that is not from its peer. Raises ValueError for one that a sound peer would not send."""
        if len(frame) < _HEADER.size or len(frame) > _HEADER.size + LARGEST_PIECE_BYTES or frame[0] > Kind.GONE:
            raise ValueError("a frame is not well formed")
        header = _Header(*_HEADER.unpack_from(frame))
        if self.peer not in (0, header.sender):
            return False
        if header.receiver not in (0, self._id):  # Two workers took the request up, and the other was heard first.
            self.is_peer_gone = True
            return False
        self._owes_status |= header.wants_status or not self.peer
        self.peer, self.is_peer_beside_broker = header.sender, header.is_beside_broker
        self.is_peer_gone |= header.kind == Kind.GONE
        self._hear_progress(header)
        if header.number > self._received:
            self._owes_status |= header.round > self._round_with_gap or header.kind == Kind.STATUS
            self._round_with_gap = max(self._round_with_gap, header.round)
        elif header.number == self._received and header.kind < Kind.STATUS:
            self._receive(Piece(header.kind, frame[_HEADER.size :]))
        return True

    def _hear_progress(self, header: _Header) -> None:
        if not header.taken <= header.received <= self.added:
            raise ValueError("it confirmed more than was sent")
        self._peer_received = max(self._peer_received, header.received)
        while self._peer_taken < header.taken:
            self._kept_cost -= self._kept.popleft().cost
            self._peer_taken += 1
        if header.round_with_gap == self._round:
            self._round, self._sent = self._round + 1, 0
        self._sent = max(self._sent, self._peer_received)

    def _receive(self, piece: Piece) -> None:
        if self.has_peer_finished or self._inbox_cost > WINDOW_BYTES + 2 * LARGEST_PIECE_BYTES:
            raise ValueError("it sent more than it was allowed to")
        self.inbox.append(piece)
        self._inbox_cost += piece.cost
        self._received += 1
        if piece.kind != Kind.DATA:
            self.has_peer_finished = self._owes_status = True
