"""Whether anything listens on one of this machine's ports."""

import socket
from contextlib import suppress

_CONNECT_SECONDS = 1.0


def is_listening(port: int) -> bool:
    """A server may bind either of localhost's addresses. This blocks, so call it in a thread."""
    for address in ("127.0.0.1", "::1"):
        with suppress(OSError), socket.create_connection((address, port), _CONNECT_SECONDS) as connection:
            if connection.getsockname() != connection.getpeername():  # TCP lets a socket answer its own call.
                return True
    return False
