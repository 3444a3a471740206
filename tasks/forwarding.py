"""Brings a port of a task's machine to this one's loopback address, with a stream for each connection."""

import contextlib
import errno
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import msgspec

from pitasks.broker import fleet, tasks
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.broker.stored import Spec
from pitasks.broker.streams import StreamBroken, open_stream
from pitasks.machine.identity import this_machine
from pitasks.records.errors import BadInput, BrokerDown, PitasksError, Refused
from pitasks.tasks.splicing import reset_on_close, splice

_LOOK_SECONDS = 0.25
# The forwarder of a task that has just ended, such as one that is being restarted, may not have let go yet.
_BUSY_PORT_SECONDS = 1.0
# For a broker on this machine, which may have been shut down for good.
_NO_BROKER_SECONDS = 30


class Ports(NamedTuple):
    remote: int
    local: int  # 0 for any that is free


def ports_of(typed: str | int) -> Ports:
    if found := re.fullmatch(r"([0-9]{1,5})(?::([0-9]{1,5}))?", str(typed)):
        ports = Ports(int(found[1]), int(found[2] or found[1]))
        if ports.remote and max(ports) < 65536:
            return ports
    raise BadInput(f"bad port {str(typed)[:40]!r}", "write PORT or PORT:LOCAL, as in 3000 or 3000:8080")


def all_ports_of(typed: int | str | Sequence[int | str]) -> list[Ports]:
    return list(dict.fromkeys(map(ports_of, [typed] if isinstance(typed, int | str) else typed)))


def listen(ports: Ports) -> socket.socket:
    deadline = time.monotonic() + _BUSY_PORT_SECONDS
    while True:
        try:
            return socket.create_server(("127.0.0.1", ports.local), backlog=128)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                cause = f"can't listen on port {ports.local} here: {os.strerror(error.errno or 0)}"
                raise BadInput(cause, f"choose another, as in {ports.remote}:{ports.remote % 10000 + 20000}") from None
        time.sleep(0.05)


class Forward:
    """It serves on threads of its own until it is closed. `port` is where, on 127.0.0.1."""

    def __init__(
        self,
        broker: Broker,
        task_id: str,
        ports: Ports,
        on_trouble: Callable[[str], object] = len,
        listener: socket.socket | None = None,
    ) -> None:
        self._broker, self._task_id, self._remote, self._on_trouble = broker, task_id, ports.remote, on_trouble
        self._listener, self.port = listener, ports.local
        self._connections: set[threading.Thread] = set()
        self._is_closed = False
        if not listener:
            state = tasks.look_at(broker, task_id).state
            if state.reason or state.map:
                raise Refused(f"{task_id} is a map; name one of its items" if state.map else f"{task_id} has ended")
            is_here = (
                state.attempt.machine == this_machine().id if state.attempt else state.queue == this_machine().queue
            )
            self._listener = None if is_here and ports.local == ports.remote else listen(ports)
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        if self._listener:
            self.port = self._listener.getsockname()[1]
            self._listener.settimeout(_LOOK_SECONDS)
        self._accepting.start()

    @property
    def is_needed(self) -> bool:
        """False if the task's own port is that very one."""
        return self._listener is not None

    def close(self) -> None:
        """Takes no more connections. Those that are open go on."""
        self._is_closed = True
        self._accepting.join()

    def wait_for_connections(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in list(self._connections):
            thread.join(max(0, deadline - time.monotonic()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self) -> None:
        with self._listener or contextlib.nullcontext():
            while self._listener and not self._is_closed:
                try:
                    connection, _ = self._listener.accept()
                except TimeoutError:
                    continue
                except OSError as error:  # Such as too many open files.
                    self._on_trouble(f"can't take a connection: {error.strerror}")
                    time.sleep(_LOOK_SECONDS)
                    continue
                self._connections.add(thread := threading.Thread(target=self._carry, args=[connection], daemon=True))
                thread.start()

    def _carry(self, connection: socket.socket) -> None:
        with connection:
            try:
                with open_stream(self._broker, self._task_id, "forward", self._remote) as stream:
                    splice(connection, stream)
            except (PitasksError, OSError) as error:
                reset_on_close(connection)
                if isinstance(error, PitasksError) and type(error) is not StreamBroken:
                    self._on_trouble(str(error))
        self._connections.discard(threading.current_thread())


def until_it_ends(broker: Broker, task_id: str, forwards: Sequence[Forward]) -> None:
    for _ in _looks(broker, task_id):
        pass
    for forward in forwards:
        forward.close()
    for forward in forwards:
        forward.wait_for_connections(10)  # For the end of a last reply.


def _looks(broker: Broker, task_id: str) -> Iterator[tasks.Details]:
    """While the task is unfinished. It starts no broker."""
    seen_at = time.monotonic()
    while True:
        try:
            details, seen_at = tasks.look_at(broker, task_id), time.monotonic()
            if details.state.reason:
                return
            yield details
        except BrokerDown:
            if broker.address.path and time.monotonic() - seen_at > _NO_BROKER_SECONDS:
                raise
        time.sleep(_LOOK_SECONDS)


class _Orders(msgspec.Struct):
    """For a launch's forwarder. They go by its stdin, since the URL may hold a password."""

    url: str
    task_id: str
    # With each, the descriptor that listens for it, if one does yet.
    ports: list[tuple[Ports, int | None]]


@contextlib.contextmanager
def at_launch(
    broker: Broker, typed: int | str | Sequence[int | str], spec: Spec, queue: str
) -> Iterator[Callable[[str], None]]:
    """Takes the ports, so that a busy one refuses the launch. Yields what starts a process to serve the new task."""
    wanted = all_ports_of(typed)
    if broker.address.is_limited or not all(sandbox.network for sandbox in spec.sandboxes):
        raise Refused("<<option:forward>> is not for a confined launcher, nor a task with no network", "leave it out")
    if not all(ports.local for ports in wanted):
        raise BadInput("<<option:forward>> needs a local port that is known", "give one, or use `pitasks forward`")
    here = this_machine()
    if queue == here.queue:
        wanted = [ports for ports in wanted if ports.local != ports.remote]
    may_run_here = any(one.machine == here.id and queue in one.queues for one in fleet.list_workers(broker))
    with contextlib.ExitStack() as listeners:
        taken = [
            (
                ports,
                None
                if may_run_here and ports.local == ports.remote
                else listeners.enter_context(listen(ports)).fileno(),
            )
            for ports in wanted
        ]
        yield lambda task_id: _start_forwarder(_Orders(broker.address.url, task_id, taken)) if taken else None


def _start_forwarder(orders: _Orders) -> None:
    import subprocess

    # The shell exits at once, so the caller is left with no child to reap.
    subprocess.run(
        ["/bin/sh", "-c", '{ "$@" <&1 >&2 & } 1<&0', "sh", sys.executable, "-P", "-m", __name__],
        input=msgspec.json.encode(orders),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        pass_fds=[descriptor for _, descriptor in orders.ports if descriptor is not None],
        start_new_session=True,
        check=True,
    )


def _serve_a_launch(orders: _Orders) -> None:
    broker, forwards = Broker(Address(orders.url)), []
    if any(details.state.attempt for details in _looks(broker, orders.task_id)):  # Until then, connections wait.
        for ports, descriptor in orders.ports:
            listener = None if descriptor is None else socket.socket(fileno=descriptor)
            with contextlib.suppress(PitasksError):
                forwards.append(Forward(broker, orders.task_id, ports, listener=listener))
    if any(forward.is_needed for forward in forwards):
        until_it_ends(broker, orders.task_id, forwards)


if __name__ == "__main__":
    _serve_a_launch(msgspec.json.decode(sys.stdin.buffer.read(), type=_Orders))
