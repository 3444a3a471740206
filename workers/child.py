"""A task's main process and its pipes, on the event loop."""

import asyncio
import contextlib
import errno
import fcntl
import os
import resource
import signal
from collections.abc import Callable

from pitasks.machine import linux
from pitasks.machine.liveness import Process
from pitasks.machine.spawn import OwnTerminal
from pitasks.records.errors import Refused
from pitasks.records.logs import Channel

_READ_BYTES = 64 * 1024
_WIDE_PIPE_BYTES = 256 * 1024
# A pipe holds at most this much unless its writer enlarged it, and one that a leftover keeps filling never empties.
_READS_TO_DRAIN = 64
_EMPTY_INPUT = os.open(os.devnull, os.O_RDONLY)
# The kernel adds up each CPU's count of pages only now and then.
_ROUGHNESS_KIB = 4096
_own_peak_kib = 0
# Those whose exit no descriptor tells of.
_awaiting_signal: set["Child"] = set()


def _look_for_exits() -> None:
    for child in list(_awaiting_signal):
        child._has_exited()


def _discard(channel: Channel, data: bytes) -> None:
    pass


def _widen(pipe: int) -> None:
    """Fewer, larger reads and writes. Only Linux can, and only up to the user's allowance."""
    if hasattr(fcntl, "F_SETPIPE_SZ"):
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)


def _peak_memory(usage: resource.struct_rusage) -> int:
    """Linux counts what a process had before its exec, which is all of this worker. Below that, the answer is 0."""
    global _own_peak_kib
    if not linux.IS_LINUX:
        return usage.ru_maxrss
    if usage.ru_maxrss > _own_peak_kib:
        _own_peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + _ROUGHNESS_KIB
    return 1024 * usage.ru_maxrss if usage.ru_maxrss > _own_peak_kib else 0


class Child:
    # In place of pipes: our end of a terminal, and the process's. Whoever set this closes them.
    terminal: tuple[int, int] | None = None
    _read_bytes = _READ_BYTES

    def __init__(
        self, loop: asyncio.AbstractEventLoop, on_exit: Callable[[], None], on_input_written: Callable[[], None]
    ) -> None:
        self._loop, self._on_exit, self._on_input_written = loop, on_exit, on_input_written
        self.pid = 0
        # The exit code, or minus the signal. None while it runs.
        self.status: int | None = None
        self.has_started = False
        # Of the main process and those that it waited for.
        self.cpu_time: float | None = None
        self.peak_memory: int | None = None
        # If the command runs under a wrapper: the name of its processes, and the command's status from the wrapper's.
        self.wrapper: str | None = None
        self.left_nothing = False
        self.unwrap_status: Callable[[int], int] = int
        self.outputs: dict[int, Channel] = {}
        self.is_closed = self._is_watched = False
        self._process: Process | None = None
        self._stdin: int | None = None
        # Each is written in turn; an empty one closes stdin.
        self._unwritten: list[memoryview] = []

    def start(
        self,
        spawn: Callable[[tuple[int, ...]], int],
        on_output: Callable[[Channel, bytes], None],
        *,
        split: bool,
        stdin: bool,
    ) -> None:
        """`spawn` takes the descriptors of stdin, stdout and stderr, and returns the pid."""
        self._on_output: Callable[[Channel, bytes], None] = on_output
        its_ends: list[int] = []
        try:
            stdio = self._use_terminal(*self.terminal) if self.terminal else self._make_pipes(its_ends, split, stdin)
            self.pid, self.has_started = spawn(stdio), True
        except BaseException:
            self._close_pipes()
            raise
        finally:
            for descriptor in its_ends:
                os.close(descriptor)
        for descriptor in self.outputs:
            os.set_blocking(descriptor, False)
            self._loop.add_reader(descriptor, self._on_readable, descriptor)
        if self._is_watched:
            self._loop.call_soon(self._watch)

    def _make_pipes(self, its_ends: list[int], split: bool, stdin: bool) -> tuple[int, ...]:
        for channel in ("out", "err") if split else ("out",):
            ours, theirs = os.pipe()
            its_ends.append(theirs)
            self.outputs[ours] = channel
        stdio = (_EMPTY_INPUT, its_ends[0], its_ends[-1])
        if not stdin:
            return stdio
        theirs, self._stdin = os.pipe()
        its_ends.append(theirs)
        os.set_blocking(self._stdin, False)
        return (theirs, *stdio[1:])

    def _use_terminal(self, ours: int, theirs: int) -> tuple[int, ...]:
        self.outputs[os.dup(ours)] = "out"
        self._stdin = os.dup(ours)
        return (OwnTerminal(theirs), theirs, theirs)

    def pause_output(self) -> None:
        """The process blocks once its pipe is full. What is there at its exit is still read."""
        for descriptor in self.outputs:
            self._loop.remove_reader(descriptor)

    def resume_output(self) -> None:
        for descriptor in self.outputs:
            self._loop.add_reader(descriptor, self._on_readable, descriptor)

    def widen_pipes(self) -> None:
        self._read_bytes = _WIDE_PIPE_BYTES
        for descriptor in self.outputs:
            _widen(descriptor)

    def copy_of_stdin(self) -> int:
        """For a thread to write to, and then close."""
        if self._stdin is None:
            raise Refused("the task has no open stdin")
        _widen(self._stdin)
        return os.dup(self._stdin)

    @property
    def process(self) -> Process | None:
        """None if it was not asked for while it ran."""
        if self._process is None and self.pid and self.status is None:
            self._process = Process.of(self.pid)
        return self._process

    def watch_for_exit(self) -> None:
        """Until this is called, an exit is seen only by the end of the output. That spares a quick task the cost."""
        if not self._is_watched:
            self._is_watched = True
            if self.pid:
                self._watch()

    def _watch(self) -> None:
        if self._has_exited():
            return
        if (descriptor := linux.exit_descriptor(self.pid)) is not None:
            self._loop.add_reader(descriptor, self._reap, descriptor)
            return
        if not _awaiting_signal:
            self._loop.add_signal_handler(signal.SIGCHLD, _look_for_exits)
        _awaiting_signal.add(self)
        self._has_exited()

    def _has_exited(self) -> bool:
        has_exited, wait_status, usage = os.wait4(self.pid, os.WNOHANG)
        if has_exited:
            _awaiting_signal.discard(self)
            self._exited(wait_status, usage)
        return bool(has_exited)

    def _reap(self, descriptor: int) -> None:
        try:
            self._exited(*os.wait4(self.pid, 0)[1:])
        finally:
            self._forget(descriptor)

    def _exited(self, wait_status: int, usage: resource.struct_rusage) -> None:
        self.cpu_time = round(usage.ru_utime + usage.ru_stime, 3)
        self.peak_memory = max(self.peak_memory or 0, _peak_memory(usage)) or None
        self.status = self.unwrap_status(os.waitstatus_to_exitcode(wait_status))
        self._drain()
        self._on_exit()

    def _on_readable(self, descriptor: int) -> None:
        if self._read(descriptor) and not self._is_watched:
            self._read(descriptor)  # A quick task's output and its end often come together.
        if not self.outputs:
            self.watch_for_exit()

    def _read(self, descriptor: int) -> bool:
        """False once there is nothing more to read for now."""
        if descriptor not in self.outputs:
            return False
        try:
            data = os.read(descriptor, self._read_bytes)
        except BlockingIOError:
            return False
        except OSError:  # How a terminal ends on Linux.
            data = b""
        if data:
            self._on_output(self.outputs[descriptor], data)
        else:
            del self.outputs[descriptor]
            self._loop.call_soon(self._forget, descriptor)  # The exit is likely here too, and goes first.
        return bool(data)

    def _drain(self) -> None:
        for descriptor in list(self.outputs):
            for _ in range(_READS_TO_DRAIN):
                if not self._read(descriptor):
                    break

    def write(self, data: bytes) -> None:
        """Never blocks. Empty data closes stdin, after what came before it."""
        if self._stdin is not None:
            self._unwritten.append(memoryview(data))
            self._loop.add_writer(self._stdin, self._write_some)
            self._write_some()

    @property
    def has_unwritten_input(self) -> bool:
        return bool(self._unwritten)

    def _write_some(self) -> None:
        assert self._stdin is not None
        with contextlib.suppress(BlockingIOError):
            try:
                while self._unwritten and self._unwritten[0]:
                    rest = self._unwritten[0][os.write(self._stdin, self._unwritten[0]) :]
                    self._unwritten[:1] = [rest] if rest else []
            except OSError as error:
                if error.errno not in (errno.EPIPE, errno.EIO):
                    raise
            if self._unwritten:
                self._close_stdin()
            else:
                self._loop.remove_writer(self._stdin)
            self._on_input_written()

    def _forget(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        os.close(descriptor)

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
            os.close(self._stdin)
            self._stdin = None
            self._unwritten.clear()

    def let_go(self) -> None:
        """For daemons that stay. They may yet write to the task's output, and a closed pipe would end them."""
        self._drain()
        for descriptor in self.outputs:
            self._loop.add_reader(descriptor, self._discard_output, descriptor)
        self.outputs = {}

    def _discard_output(self, descriptor: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if not os.read(descriptor, _READ_BYTES):
                self._forget(descriptor)

    @property
    def stdin_name(self) -> str:
        return "" if self._stdin is None or self.terminal else linux.pipe_name(self._stdin)

    def close(self) -> None:
        self.is_closed = True
        self._drain()
        self._close_pipes()
        self._on_output = _discard  # Its driver refers back to it.

    def _close_pipes(self) -> None:
        while self.outputs:
            self._forget(self.outputs.popitem()[0])
        self._close_stdin()
