"""Every call that only Linux has. Each answers "don't know" elsewhere, and the callers then rely on psutil."""

import contextlib
import os
import re
import resource
import sys
from pathlib import Path

from pitasks.machine.files import read_or_empty

IS_LINUX = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
# The kernel has ignored this limit since 2.4, but still hands it down through fork, exec and setsid. So it can
# tag a task's processes as a cgroup would, with no privileges and at the cost of one system call.
_RLIMIT_LOCKS = 10
_UNTAGGED = resource.getrlimit(_RLIMIT_LOCKS) if IS_LINUX else (0, 0)
# A Python that was built against an old C library, as conda's is, lacks some functions even on a new kernel.
CAN_TAG = IS_LINUX and hasattr(resource, "prlimit") and _UNTAGGED[1] == resource.RLIM_INFINITY


def tag_for(task_id: str) -> int:
    return int(task_id, 16)


def tag_new_processes(task_id: str | None) -> None:
    """Tags what this process starts from now on. None goes back to no tag. Only where `CAN_TAG`."""
    resource.setrlimit(_RLIMIT_LOCKS, (tag_for(task_id), _UNTAGGED[1]) if task_id else _UNTAGGED)


def tag_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0] if CAN_TAG else None
    except OSError:
        return None


def adopt_orphans() -> bool:
    """Makes this process, and not init, the new parent of any descendant that loses its own."""
    if not IS_LINUX:
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


class Orphans:
    """The children of a process that adopts orphans. Whatever a task leaves behind hangs from one of them."""

    def __init__(self, adopter: int | None) -> None:
        self._self = str(os.getpid()).encode()
        self._list: int | None = None
        if adopter and CAN_TAG:
            with contextlib.suppress(OSError):
                self._list = os.open(f"/proc/{adopter}/task/{adopter}/children", os.O_RDONLY)

    def may_include(self, task_id: str) -> bool:
        """False proves that nothing is left of a task whose main process has exited."""
        if self._list is None:
            return True
        listed = os.pread(self._list, 4096, 0)
        pids = listed.split()
        if self._self not in pids or len(listed) > 4000:
            return True
        return any(tag_of(int(pid)) in (None, tag_for(task_id)) for pid in pids if pid != self._self)


def own_cgroups() -> list[Path]:
    """This thread's, and those above it."""
    own = Path("/sys/fs/cgroup" + os.fsdecode(read_or_empty("/proc/thread-self/cgroup").partition(b"0::")[2].strip()))
    return [own, *own.parents[:-3]]


def share_of_memory(pid: int) -> int | None:
    """In bytes, with each page divided among the processes that have it."""
    found = re.search(rb"^Pss: +(\d+)", read_or_empty(f"/proc/{pid}/smaps_rollup") if IS_LINUX else b"", re.MULTILINE)
    return 1024 * int(found[1]) if found else None


def exit_descriptor(pid: int) -> int | None:
    """A descriptor that becomes readable when a child exits."""
    try:
        return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else None
    except OSError:
        return None


def open_files(pid: int) -> set[str]:
    """Names such as `pipe:[1234]`."""
    names = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd") if IS_LINUX else ():
            with contextlib.suppress(OSError):
                names.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return names


def pipe_name(descriptor: int) -> str:
    return f"pipe:[{os.fstat(descriptor).st_ino}]"
