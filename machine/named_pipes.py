"""A connection over two named pipes. A sandbox may forbid every socket, but not these."""

import contextlib
import os
import re
import select
import stat
from collections.abc import Iterator

from pitasks.machine.identity import new_token

_KNOCKS = "knocks"
_FLAGS = os.O_NONBLOCK | os.O_NOFOLLOW


class Pipes:
    """As much of a socket as a connection needs."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading, self._writing = open(reading, "rb", 0), open(writing, "wb", 0)  # noqa: SIM115
        self.descriptors = reading, writing
        self._timeout: float | None = None

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def recv(self, most: int) -> bytes:
        self._wait(self._reading.fileno(), select.POLLIN)
        return os.read(self._reading.fileno(), most)

    def send(self, data: bytes | memoryview) -> int:
        self._wait(self._writing.fileno(), select.POLLOUT)
        return self._writing.write(data) or 0

    def close(self) -> None:
        self._reading.close()
        self._writing.close()

    def _wait(self, descriptor: int, event: int) -> None:
        poller = select.poll()
        poller.register(descriptor, event)
        if not poller.poll(None if self._timeout is None else self._timeout * 1000):
            raise TimeoutError("timed out")


def connect(folder: str, timeout: float) -> Pipes:
    """Makes a pair of pipes in the door's folder, and names it to the door, which answers with one byte."""
    name = new_token()
    with contextlib.ExitStack() as cleanup:
        knocks = os.open(f"{folder}/{_KNOCKS}", os.O_WRONLY | _FLAGS)
        cleanup.callback(os.close, knocks)
        replies, requests = f"{folder}/{name}.replies", f"{folder}/{name}.requests"
        for path in replies, requests:
            os.mkfifo(path, 0o600)
            cleanup.callback(os.unlink, path)
            # Until the door has opened them, a pipe with only our end would read as closed.
            cleanup.callback(os.close, os.open(path, os.O_RDWR | _FLAGS))
        pipes = Pipes(os.open(replies, os.O_RDONLY | _FLAGS), os.open(requests, os.O_WRONLY | _FLAGS))
        try:
            os.write(knocks, f"{name}\n".encode())
            pipes.settimeout(timeout)
            pipes.recv(1)
        except BaseException:
            pipes.close()
            raise
    return pipes


class Listener:
    """The folder is the other side's to write in, so nothing that is found there is trusted."""

    def __init__(self, folder: str) -> None:
        os.mkfifo(f"{folder}/{_KNOCKS}", 0o600)
        self.descriptor = os.open(f"{folder}/{_KNOCKS}", os.O_RDWR | _FLAGS)
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)

    def accept(self) -> Iterator[Pipes]:
        """Call it when `descriptor` can be read."""
        with contextlib.suppress(BlockingIOError):
            for name in re.findall(r"[0-9a-f]+", os.read(self.descriptor, 65536).decode("latin-1")):
                with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
                    reading = self._open(f"{name}.requests", os.O_RDONLY, on_failure)
                    writing = self._open(f"{name}.replies", os.O_WRONLY, on_failure)
                    os.write(writing, b"+")
                    on_failure.pop_all()
                    yield Pipes(reading, writing)

    def _open(self, name: str, mode: int, on_failure: contextlib.ExitStack) -> int:
        descriptor = os.open(name, mode | _FLAGS, dir_fd=self._folder)
        on_failure.callback(os.close, descriptor)
        if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            raise OSError(f"{name} is not a pipe")
        return descriptor

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self._folder)
