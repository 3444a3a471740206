"""Joins a TCP connection to a stream, in both directions."""

import contextlib
import socket
import struct
import threading

from pitasks.broker.streams import Stream
from pitasks.broker.streams.ledger import PIECE_BYTES
from pitasks.records.errors import PitasksError


def splice(connection: socket.socket, stream: Stream) -> None:
    """Returns once both directions have ended. A failure resets the connection, so that no part passes for a whole."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(None)
    outwards = threading.Thread(target=_send, args=(connection, stream), daemon=True)
    outwards.start()
    try:
        for piece in stream:
            connection.sendall(piece)
        with contextlib.suppress(OSError):  # It may have closed, with its last bytes still to be passed on.
            connection.shutdown(socket.SHUT_WR)
        while outwards.is_alive():
            outwards.join(1)
            if stream.is_broken:
                break
    except (OSError, PitasksError):
        reset_on_close(connection)
        stream.close()
        raise
    finally:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RD)  # Ends a read that is under way.
        outwards.join()


def reset_on_close(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _send(connection: socket.socket, stream: Stream) -> None:
    try:
        while data := connection.recv(PIECE_BYTES):
            stream.send(data)
        stream.finish()
    except PitasksError:
        pass
    except OSError as error:
        stream.finish(PitasksError(f"the connection failed: {error.strerror}"))
