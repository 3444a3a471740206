"""The processes that are still at work on a task's data when its main process exits, such as those behind `>(…)`."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import sys
import termios
import time
from typing import TYPE_CHECKING

from pitasks.machine import macos
from pitasks.machine.files import link_or_empty

if TYPE_CHECKING:
    import psutil

# A helper is given up on after this long with no sign of work, or this long with none of taking in its input.
IDLE_SECONDS, BUSY_SECONDS = 5.0, 60.0


class Helpers:
    """A helper reads from a pipe, or descends from one that does. A shell gives `sleep 300 &` no pipe to read."""

    def __init__(self, own_stdin: str) -> None:
        self._own_stdin = own_stdin
        self._is_helper: dict[psutil.Process, bool] = {}
        self._work: object = None
        self._unread: object = None
        self._worked_at = self._read_at = time.monotonic()
        self._is_over = self.are_at_work = False

    def start_afresh(self) -> None:
        """For while they may be blocked through no fault of theirs."""
        self._worked_at = self._read_at = time.monotonic()

    def still_working(self, leftovers: list[psutil.Process]) -> set[psutil.Process]:
        """Call it again and again. Those that it leaves out are to be stopped."""
        self._classify({process for process in leftovers if not self._is_helper.get(process)})
        helpers, now = {process for process in leftovers if self._is_helper[process]}, time.monotonic()
        work = {process: _work_done(process) for process in helpers}
        unread = sum(_unread_input(process.pid) for process in helpers)
        if unread != self._unread:
            self._unread, self._worked_at, self._read_at = unread, now, now
        elif work != self._work:
            self._worked_at = now
        self._work = work
        self._is_over |= bool(helpers) and (now - self._worked_at > IDLE_SECONDS or now - self._read_at > BUSY_SECONDS)
        self.are_at_work = bool(helpers) and not self._is_over
        return helpers if self.are_at_work else set()

    def _classify(self, new: set[psutil.Process]) -> None:
        reading = {process.pid for process in new if self._reads_a_pipe(process.pid)}
        reading |= {process.pid for process, is_helper in self._is_helper.items() if is_helper}
        for process in new:
            self._is_helper[process] = process.pid in reading
            with contextlib.suppress(Exception):
                self._is_helper[process] |= any(parent.pid in reading for parent in process.parents())

    def _reads_a_pipe(self, pid: int) -> bool:
        if macos.IS_MACOS:
            return macos.stdin_is_a_pipe(pid)
        return (name := _stdin_of(pid)).startswith("pipe:") and name != self._own_stdin


def _stdin_of(pid: int) -> str:
    return link_or_empty(f"/proc/{pid}/fd/0")


def _work_done(process: psutil.Process) -> object:
    # On macOS psutil reports a process that has gone in many ways.
    with contextlib.suppress(Exception):
        return process.cpu_times()[:4], process.io_counters() if hasattr(process, "io_counters") else None
    return None


def _unread_input(pid: int) -> int:
    """Only Linux tells."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and _stdin_of(pid).startswith("pipe:"):
            with open(os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
                return int(struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0])
    return 0
