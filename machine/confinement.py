"""What confines a process and can't be copied to another: only a descendant has the same."""

import contextlib
import ctypes
import os
import re
import socket
import sys
from functools import cache

import msgspec

from pitasks.machine import linux
from pitasks.machine.files import link_or_empty, read_or_empty
from pitasks.machine.liveness import start_tick, start_time, this_boot

_NAMESPACES = {"mnt": "mount", "net": "network", "user": "user", "pid": "process"}
_NAMESPACES |= {"ipc": "IPC", "uts": "host name", "cgroup": "cgroup", "time": "time"}
_CAPABILITIES = re.compile(rb"\nCap[A-Za-z]+:\s*(\w+)")
_RESTRICTIONS = re.compile(rb"\n(NoNewPrivs|Seccomp_filters):\s*([1-9]\d*)")
_PR_GET_NO_NEW_PRIVS = 39
libc = ctypes.CDLL(None)


class Confinement(msgspec.Struct, kw_only=True):
    """Each part is under the name that a refusal uses."""

    # What still means the same after a restart of the machine or the container.
    lasting: dict[str, str]
    # What holds until then, and when that last was: the boot, and the tick at which its first process began.
    passing: dict[str, str] = {}
    since: tuple[str, int] = ("", 0)
    # A sandbox's rules can't be read, so two are told apart by the process at which each begins.
    sandbox: str = ""

    def unlike(self, wanted: "Confinement") -> list[str]:
        """The parts in which this differs from a launcher's."""
        ours, theirs = self.lasting, wanted.lasting
        if self.since[0] == wanted.since[0] and self.since[1] <= wanted.since[1]:
            ours, theirs = self.passing | {"sandbox": self.sandbox}, wanted.passing | {"sandbox": wanted.sandbox}
            ours, theirs = ours | self._always(), theirs | wanted._always()
        return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]

    def _always(self) -> dict[str, str]:
        return {name: value for name, value in self.lasting.items() if name not in self.passing}


def confinement() -> Confinement:
    found = Confinement(lasting={"user": str(os.geteuid()), "architecture": os.uname().machine})
    if sys.platform == "linux":
        _add_what_linux_has(found)
    elif _is_in_seatbelt():
        found.lasting["restrictions"], found.sandbox = "Seatbelt", f"{os.getpid()}:{start_time(os.getpid())}"
    return found


def quick_fingerprint() -> object:
    """Quick to read, and changed by the ways in which a running program confines itself."""
    if sys.platform != "linux":
        return os.geteuid(), _is_in_seatbelt()
    return os.geteuid(), libc.prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), _namespace("net"), _namespace("mnt")


def _is_in_seatbelt() -> bool:
    return hasattr(libc, "sandbox_check") and libc.sandbox_check(os.getpid(), None, 0) == 1


def _add_what_linux_has(found: Confinement) -> None:
    status = read_or_empty("/proc/thread-self/status")
    label = read_or_empty("/proc/thread-self/attr/current")
    root = os.stat("/")
    restrictions = tuple(_RESTRICTIONS.findall(status))
    found.lasting |= {
        "restrictions": str(restrictions),
        "security label": "" if b"unconfined" in label else label.decode(errors="replace"),
        "user namespace": " ".join(read_or_empty("/proc/self/uid_map").decode().split()),
        "network namespace": "",
        "memory and CPU quota": str(bool(cgroup := _limiting_cgroup())),
    }
    with contextlib.suppress(OSError):
        found.lasting["network namespace"] = str(len(socket.if_nameindex()) > 1)
    found.passing = {f"{name} namespace": _namespace(kind) for kind, name in _NAMESPACES.items()} | {
        "groups": str((os.getegid(), sorted({os.getegid(), *os.getgroups()}))),
        "root folder": f"{root.st_dev}:{root.st_ino}",
        "capabilities": b" ".join(_CAPABILITIES.findall(status)).decode(),
        "memory and CPU quota": cgroup,
    }
    found.since = this_boot(), start_tick(start_time(1))
    if restrictions:
        found.sandbox = _start_of_sandbox(os.getpid(), restrictions)


def _namespace(kind: str) -> str:
    return link_or_empty(f"/proc/thread-self/ns/{kind}")


@cache
def _start_of_sandbox(pid: int, restrictions: tuple[object, ...]) -> str:
    found = re.search(rb"\nPPid:\s*(\d+)", read_or_empty(f"/proc/{pid}/status"))
    parent = int(found[1]) if found else 0
    if tuple(_RESTRICTIONS.findall(read_or_empty(f"/proc/{parent}/status"))) == restrictions:
        return _start_of_sandbox(parent, restrictions)
    return f"{pid}:{start_time(pid)}"


def _limiting_cgroup() -> str:
    """Each terminal may have a cgroup of its own, so only one that sets a quota counts."""
    for group in linux.own_cgroups():
        if any(read_or_empty(f"{group}/{quota}")[:1].isdigit() for quota in ("memory.max", "memory.high", "cpu.max")):
            return str(group)
    return ""
