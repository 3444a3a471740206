"""Who and where this process is, and how to tell later that a process is still the same one."""

import contextlib
import hashlib
import os
import pwd
import re
import sys
from functools import cache
from pathlib import Path

import msgspec

from pitasks.broker.errors import BadInput


class Machine(msgspec.Struct, frozen=True):
    """One account on one machine."""

    host: str
    user: str
    id: str

    @property
    def queue(self) -> str:
        """Its own queue. No shared queue's name can hold an `@`."""
        return f"@{self.host}.{self.id}"


def this_machine() -> Machine:
    return _machine(os.environ.get("PITASKS_MACHINE"))


@cache
def _machine(chosen_name: str | None) -> Machine:
    name = chosen_name or os.uname().nodename.partition(".")[0]
    hardware = ""
    with contextlib.suppress(OSError):
        hardware = Path("/etc/machine-id").read_text()
    user = str(os.getuid())
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name
    return Machine(re.sub(r"[^A-Za-z0-9._-]", "-", name), user, digest(name, hardware, str(os.getuid()))[:10])


def digest(*parts: str | bytes) -> str:
    """A short, stable name for some values."""
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:24]


def new_token() -> str:
    return os.urandom(7).hex()


class Process(msgspec.Struct, frozen=True):
    """A pid is reused, so it names a process only together with its start time and its pid namespace."""

    pid: int
    start: str
    namespace: str

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid, start_time(pid) or "", _pid_namespace())

    def is_alive(self) -> bool:
        return self.namespace == _pid_namespace() and start_time(self.pid) == self.start

    def is_proven_dead(self) -> bool:
        """Only for a process of this machine. One in another container can't be seen, so it is not proven dead."""
        return self.namespace == _pid_namespace() and start_time(self.pid) != self.start


def start_time(pid: int) -> str | None:
    """None if the process has ended."""
    return _start_from_proc(pid) if sys.platform == "linux" else start_from_psutil(pid)


def start_tick(start: str | None) -> int:
    """Sorts the processes of this boot by age. 0 where only the wall clock says, since that can be set back."""
    return int((start or "").partition(":")[2] or 0)


def _start_from_proc(pid: int) -> str | None:
    # Ticks since boot: unlike a wall-clock start time, they hold when the clock is set.
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    has_ended = fields[0] in (b"Z", b"X") and fields[17] == b"1"
    return None if has_ended else f"{_boot()}:{fields[19].decode()}"


def start_from_psutil(pid: int) -> str | None:
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.NoSuchProcess:
        return None


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


@cache
def _pid_namespace() -> str:
    return os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""


def project_root(directory: str | os.PathLike[str] | None = None) -> Path:
    """The git root above a directory, else the directory."""
    try:
        start = Path(directory or ".").resolve()
    except FileNotFoundError:
        raise BadInput("the current directory no longer exists; move to another, or give --session") from None
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), start)


def default_session_id(directory: str | os.PathLike[str] | None = None) -> str:
    """The command line's session: one per user, machine and project."""
    root = project_root(directory)
    return f"cli-{re.sub(r'[^A-Za-z0-9._-]', '-', root.name)[:24]}-{digest(this_machine().id, str(root))[:8]}"
