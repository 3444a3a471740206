"""One end of a stream, as a program uses it. Its calls block, and a thread of its own keeps it connected."""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal, Self

import hiredis

from pitasks.broker.address import Address
from pitasks.broker.streams.duplex import Subscription, wait_for
from pitasks.broker.streams.ledger import LARGEST_PIECE_BYTES, PIECE_BYTES, Kind, Ledger, Piece
from pitasks.records import limits
from pitasks.records.errors import BrokerDown, PitasksError, Refused
from pitasks.records.text import one_line

_BEAT_SECONDS = 1.0
# A connection that brings nothing for this long, not even the reply to a beat, is made anew.
_DEAD_CONNECTION_SECONDS = 15.0
# For a peer that no network can cut off: time enough for it to come back to a Redis that has restarted.
_UNSUBSCRIBED_SECONDS = 3.0
_FAREWELL_SECONDS = 1.0
# The least time that a peer is given to be heard again.
_AFTER_A_PAUSE_SECONDS = 30.0


class StreamBroken(PitasksError, ConnectionError):
    """The other end has gone, or can't be reached, before the stream was through."""


class StreamRefused(Refused):
    """The other end raised this error."""


class Stream:
    """Pieces arrive whole, in order and once, in both directions. One thread may send while another receives.

    Leaving a `with` block waits until all that was sent has arrived. With an exception it leaves at once.
    """

    # When the peer's silence counts towards giving it up. `connected`: only while this end can reach the broker.
    counts_silence: Literal["always", "connected", "never"] = "always"

    def __init__(self, address: Address, channel: str, *, speaks_first: bool, peer: str) -> None:
        """`peer` names the other end in errors."""
        self._address, self._channel, self._peer = address, channel.encode(), peer
        self._ledger = Ledger(speaks_first=speaks_first)
        self._changed = threading.Condition()
        self._has_finished = self._is_closed = self._is_pump_waiting = False
        self._failure: PitasksError | None = None
        self._heard_at = self._subscribed_at = time.monotonic()
        self._beat_on_wall = time.time()
        self._alarm, self._ring = os.pipe()
        self._pump = threading.Thread(target=self._stay_connected, name="stream", daemon=True)
        self._pump.start()

    def send(self, piece: bytes) -> None:
        """One piece of up to 1 MiB. It waits while the peer is 4 MiB behind."""
        if len(piece) > LARGEST_PIECE_BYTES:
            raise ValueError(f"a piece of {len(piece):,} bytes is too large for a stream")
        with self._changed:
            self._wait_until(lambda: self._ledger.has_room and not self._failure)
            if self._has_finished:
                raise StreamBroken("this end of the stream has finished")
            if piece:
                self._ledger.add(Piece(Kind.DATA, piece))
                self._wake_pump()

    def write(self, data: bytes) -> None:
        """Any amount, in as many pieces as it takes."""
        for at in range(0, len(data), PIECE_BYTES):
            self.send(data[at : at + PIECE_BYTES])

    def receive(self, timeout: float | None = None) -> bytes:
        """The next piece, or nothing once the peer has finished. Raises TimeoutError if neither comes in time."""
        with self._changed:
            if not self._wait_until(lambda: self._ledger.inbox, timeout):
                raise TimeoutError
            piece = self._ledger.take()
            self._wake_pump()
        if piece.kind == Kind.ERROR:
            raise _refusal(piece)
        return piece.data

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.receive, b"")

    def finish(self, error: PitasksError | None = None) -> None:
        """Sends no more, though it may still receive. The peer raises `error` once it has taken the rest."""
        with self._changed:
            if not self._has_finished:
                self._has_finished = True
                self._ledger.add(
                    Piece(Kind.ERROR, str(error).encode(errors="replace")[:4000]) if error else Piece(Kind.END)
                )
                self._wake_pump()

    def flush(self) -> None:
        """Waits until all that was sent has arrived. The peer says so at once after `finish`, else within a second."""
        with self._changed:
            self._wait_until(lambda: self._ledger.has_all_arrived)

    def is_answered(self, seconds: float) -> bool:
        """Waits that long for the first word from the peer."""
        with self._changed:
            return self._wait_until(lambda: self._ledger.peer, seconds)

    @property
    def has_been_answered(self) -> bool:
        return bool(self._ledger.peer)

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._heard_at

    @property
    def is_broken(self) -> bool:
        return self._failure is not None

    def close(self) -> None:
        """Leaves at once, and tells the peer if it can. Any thread's wait on this stream raises `StreamBroken`."""
        with self._changed:
            self._is_closed = True
            self._break(StreamBroken("the stream was closed"))
            self._wake_pump()
        self._pump.join(_FAREWELL_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with contextlib.closing(self):
            if error is None:
                has_sent = self._ledger.added > self._has_finished
                self.finish()
                if has_sent and not self._ledger.has_peer_finished:
                    self.flush()
                elif has_sent:  # The peer may have left with all that it wanted, ahead of our end.
                    with contextlib.suppress(StreamBroken):
                        self.flush()

    def _wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        self._changed.wait_for(lambda: condition() or self._failure, timeout)
        if condition():
            return True
        if self._failure is None:
            return False
        last = self._ledger.inbox[-1] if self._ledger.inbox else Piece(Kind.DATA)
        raise _refusal(last) if last.kind == Kind.ERROR else self._failure.with_traceback(None)

    def _break(self, error: PitasksError) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def _wake_pump(self) -> None:
        if self._is_pump_waiting and (self._ledger.has_frames or self._is_closed):
            self._is_pump_waiting = False
            os.write(self._ring, b"!")

    def _stay_connected(self) -> None:
        pause = 0.0
        try:
            while not self._failure:
                began = time.monotonic()
                try:
                    with contextlib.closing(Subscription(self._address, self._channel)) as subscription:
                        self._carry(subscription)
                        self._say_farewell(subscription)
                except (BrokerDown, OSError, hiredis.ProtocolError):
                    pause = 0.01 if time.monotonic() - began > 1 else min(2 * pause + 0.01, 0.5)
                    self._allow_for_a_pause()
                    if self.counts_silence == "connected":
                        self._heard_at = time.monotonic()
                    self._check_patience()
                    with self._changed:
                        self._is_pump_waiting = False
                        self._changed.wait_for(lambda: self._failure, pause)
        except PitasksError as error:
            self._break(error)
        except ValueError as error:
            self._break(StreamBroken(f"{self._peer} broke the stream's rules: {error}"))
        finally:
            with self._changed:
                self._is_pump_waiting = False
                self._break(StreamBroken("pitasks failed while carrying a stream"))
            os.close(self._alarm)
            os.close(self._ring)

    def _carry(self, subscription: Subscription) -> None:
        ledger, duplex = self._ledger, subscription.duplex
        read_at = beat_at = self._subscribed_at = time.monotonic()
        with self._changed:
            ledger.is_beside_broker = subscription.is_direct
            ledger.report(asks=True)
        while not self._failure:
            with self._changed:
                while ledger.has_frames and duplex.unsent_bytes < PIECE_BYTES:
                    subscription.publish(*ledger.next_frame())
                self._is_pump_waiting = not ledger.has_frames
            duplex.flush()
            may_rest = duplex.unsent_bytes or not ledger.has_frames
            if self._failure:
                return
            ready = wait_for([*duplex.awaited(), (self._alarm, select.POLLIN)], _BEAT_SECONDS if may_rest else 0)
            if ready.pop(self._alarm, None):
                os.read(self._alarm, 64)
            data = duplex.read() if ready else b""
            now = time.monotonic()
            if data:
                read_at = now
                self._hear(list(subscription.frames(data)))
            if now - beat_at >= _BEAT_SECONDS:
                if self._allow_for_a_pause():
                    read_at = self._subscribed_at = now
                beat_at = now
                if now - read_at > _DEAD_CONNECTION_SECONDS:
                    raise TimeoutError
                self._check_peer(subscription, now)
                with self._changed:
                    ledger.report()

    def _allow_for_a_pause(self) -> bool:
        """After Ctrl-Z or a laptop's sleep, which only the wall clock shows, the peer may have given up long ago."""
        pause, self._beat_on_wall = time.time() - self._beat_on_wall, time.time()
        if pause > _AFTER_A_PAUSE_SECONDS:
            self._heard_at = time.monotonic() - min(pause, limits.STREAM_PATIENCE_SECONDS - _AFTER_A_PAUSE_SECONDS)
        return pause > 3 * _BEAT_SECONDS

    def _hear(self, frames: list[bytes]) -> None:
        if frames:
            with self._changed:
                for frame in frames:
                    if self._ledger.hear(frame):
                        self._heard_at = time.monotonic()
                if self._ledger.is_peer_gone:
                    self._break(StreamBroken(f"{self._peer} has left"))
                self._changed.notify_all()

    def _check_peer(self, subscription: Subscription, now: float) -> None:
        """A peer beside the broker is subscribed for just as long as it lives, even while Ctrl-Z has stopped it."""
        if self.counts_silence == "never" or not self._ledger.is_peer_beside_broker:
            self._check_patience()
        elif subscription.listeners:
            self._subscribed_at = now
        elif now - max(self._subscribed_at, self._heard_at) > _UNSUBSCRIBED_SECONDS and not subscription.unconfirmed:
            self._break(StreamBroken(f"{self._peer} has gone"))

    def _check_patience(self) -> None:
        if self.counts_silence != "never" and self.silent_seconds > limits.STREAM_PATIENCE_SECONDS:
            self._break(StreamBroken(f"{self._peer} has been out of touch for {self.silent_seconds:.0f} s"))

    def _say_farewell(self, subscription: Subscription) -> None:
        """Closing a socket drops what is unsent, so this waits for Redis's reply."""
        with self._changed:
            self._is_pump_waiting = False
            if self._ledger.is_peer_gone:
                return
            while self._has_finished and self._ledger.has_frames:
                subscription.publish(*self._ledger.next_frame())
            subscription.publish(self._ledger.header(Kind.GONE))
        deadline, duplex = time.monotonic() + _DEAD_CONNECTION_SECONDS, subscription.duplex
        while subscription.unconfirmed and time.monotonic() < deadline:
            duplex.flush()
            wait_for(duplex.awaited(), _BEAT_SECONDS)
            list(subscription.frames(duplex.read()))


def _refusal(piece: Piece) -> StreamRefused:
    return StreamRefused(one_line(piece.data.decode(errors="replace"), 2000))
