"""Connections that send and receive at once, from one thread, which is all that TLS allows."""

import select
import socket
import sys
from collections import deque
from collections.abc import Iterable, Iterator

from pitasks.broker.address import Address
from pitasks.broker.wire import Wire, check_replies, pack
from pitasks.machine.named_pipes import Pipes

_READ_BYTES = 512 * 1024
# On macOS, SOL_LOCAL and LOCAL_PEERPID. Linux's answer starts with the pid.
_PEERS_PID = (socket.SOL_SOCKET, socket.SO_PEERCRED) if hasattr(socket, "SO_PEERCRED") else (0, 2)


class Duplex:
    def __init__(self, connection: socket.socket | Pipes) -> None:
        self._connection = connection
        self._unsent: deque[memoryview] = deque()
        self.unsent_bytes = 0
        self._not_now: tuple[type[OSError], ...] = (BlockingIOError, TimeoutError)
        if hasattr(connection, "cipher"):
            import ssl

            self._not_now = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
        if isinstance(connection, Pipes):
            self._reading, self._writing = connection.descriptors
        else:
            self._reading = self._writing = connection.fileno()
        connection.settimeout(0)

    def write(self, data: bytes) -> None:
        self._unsent.append(memoryview(data))
        self.unsent_bytes += len(data)

    def flush(self) -> None:
        """Sends what it can without waiting."""
        try:
            while self._unsent and (count := self._connection.send(self._unsent[0])):
                self.unsent_bytes -= count
                if rest := self._unsent.popleft()[count:]:
                    self._unsent.appendleft(rest)
        except self._not_now:
            pass

    def read(self) -> bytes:
        """Empty if nothing has come."""
        try:
            data = self._connection.recv(_READ_BYTES)  # More than a TLS record, so that none of one is left unseen.
        except self._not_now:
            return b""
        if not data:
            raise ConnectionResetError("it closed the connection")
        return data

    def awaited(self, *, reads: bool = True) -> list[tuple[int, int]]:
        return [(self._reading, select.POLLIN)] * reads + [(self._writing, select.POLLOUT)] * bool(self._unsent)


def wait_for(awaited: Iterable[tuple[int, int]], seconds: float) -> dict[int, int]:
    """Takes descriptors with their events, and returns those that are ready."""
    poller, masks = select.poll(), dict[int, int]()
    for descriptor, event in awaited:
        masks[descriptor] = masks.get(descriptor, 0) | event
        poller.register(descriptor, masks[descriptor])
    return dict(poller.poll(seconds * 1000))


class Subscription(Wire):
    """Hears one channel, and publishes on its twin."""

    def __init__(self, address: Address, channel: bytes) -> None:
        super().__init__(address)
        self.is_direct = address.path is not None and not address.is_limited and self._ends_at_redis()
        self.duplex = Duplex(self._socket)
        self._publish = b"*3\r\n$7\r\nPUBLISH\r\n$%d\r\n%b\r\n$" % (len(channel), twin_of(channel))
        # Only in RESP3 can a subscriber publish. A door sees to that itself.
        if not address.is_limited:
            self.duplex.write(pack([("HELLO", 3)], set()))
        self.duplex.write(pack([("SUBSCRIBE", channel)], set()))
        # How many frames Redis has yet to confirm, and how many subscribers got the last.
        self.unconfirmed, self.listeners = 0, 1

    def _ends_at_redis(self) -> bool:
        """A Unix socket may instead be the mouth of a tunnel, such as ssh's, which a network can cut."""
        assert isinstance(self._socket, socket.socket)
        pid = int.from_bytes(self._socket.getsockopt(*_PEERS_PID, 4), sys.byteorder)
        [info] = self.exchange([("INFO", "server")])
        return isinstance(info, bytes) and b"\nprocess_id:%d\r" % pid in info

    def publish(self, *parts: bytes) -> None:
        self.duplex.write(b"".join([self._publish, b"%d\r\n" % sum(map(len, parts)), *parts, b"\r\n"]))
        self.unconfirmed += 1

    def frames(self, data: bytes) -> Iterator[bytes]:
        """Those that are completed by what was just read."""
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            check_replies([reply], self._address)
            if isinstance(reply, int):
                self.unconfirmed, self.listeners = self.unconfirmed - 1, reply
            elif isinstance(reply, list) and reply[0] == b"message":
                yield reply[2]


def twin_of(channel: bytes) -> bytes:
    """A stream's two channels end in 0 and 1."""
    return channel[:-1] + (b"1" if channel.endswith(b"0") else b"0")
