"""What psutil's C extension for macOS and Apple's libproc would answer, worked out from Linux's /proc.

`sys.prefix` holds two files for tests to write. `clock` has a line for each correction: the tick at which it was made,
and its seconds. `faults` names calls that fail, each with the share of the time that it does.
"""

import contextlib
import errno
import os
import random
import struct
import sys
from os import readlink

PROC = "//proc"  # Under its usual name it is hidden.
SIDL, SRUN, SSLEEP, SSTOP, SZOMB = range(1, 6)
_STATUSES = {"R": SRUN, "T": SSTOP, "t": SSTOP, "Z": SZOMB, "X": SZOMB}
_BOOT = 1_700_000_000.25
_APPLES = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
_NEVER_APPLES = ("python", "redis", "valkey")
_chance = random.Random(1)


class ZombieProcessError(Exception):
    pass


def __getattr__(name):
    """psutil's module takes many constants and functions as it loads, and pitasks uses none of those."""
    if name == "version":
        return int(sys.modules["psutil"].__version__.replace(".", ""))
    if name.startswith("__"):
        raise AttributeError(name)
    return name


def getpagesize():
    return 16384


def has_cpu_freq():
    return False


def check_pid_range(pid):
    struct.pack("i", pid)


def _control(name):
    with contextlib.suppress(FileNotFoundError), open(f"{sys.prefix}/{name}") as file:
        return [line.split() for line in file]
    return []


def _may_fail(call):
    """Only in a worker, so that the test itself can still look."""
    for name, share in _control("faults") if "pitasks.workers.loop" in sys.modules else ():
        if name == call and _chance.random() < float(share):
            raise _chance.choice([OSError(errno.EIO, call), RuntimeError(call), SystemError(call)])


def _corrections(until=float("inf")):
    return sum(float(seconds) for tick, seconds in _control("clock") if int(tick) <= until)


def boot_time():
    """Setting the clock moves it. psutil keeps only the whole seconds."""
    return float(int(_BOOT + _corrections()))


def _read(pid, name):
    try:
        with open(f"{PROC}/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except FileNotFoundError:
        raise ProcessLookupError(errno.ESRCH, "no such process") from None


def pids():
    _may_fail("pids")
    return [0, *(int(name) for name in os.listdir(PROC) if name.isdigit())]


def proc_kinfo_oneshot(pid):
    """The start time is the wall clock's at the fork, in microseconds, and no later correction changes it."""
    if pid == 0:
        return (0, 0, 0, 0, 0, 0, 0, -1, _BOOT, SRUN, "kernel_task")
    name, _, rest = _read(pid, "stat").partition("(")[2].rpartition(")")
    fields = rest.split()
    tick = int(fields[19])
    start = round(_BOOT + tick / os.sysconf("SC_CLK_TCK") + _corrections(until=tick) + pid % 997 / 1e6, 6)
    ids = [os.getuid()] * 3 + [os.getgid()] * 3
    return (int(fields[1]), *ids, -1, start, _STATUSES.get(fields[0], SSLEEP), name)


def proc_is_zombie(pid):
    with contextlib.suppress(OSError):
        return proc_kinfo_oneshot(pid)[9] == SZOMB
    return False


def _read_living(pid, name):
    """Of a zombie, macOS tells only what is in `kinfo_proc`."""
    if pid == 0:
        raise PermissionError(errno.EPERM, "the kernel")
    if proc_is_zombie(pid):
        raise ProcessLookupError(errno.ESRCH, "a zombie")
    return _read(pid, name)


def proc_pidtaskinfo_oneshot(pid):
    fields = _read_living(pid, "stat").rpartition(")")[2].split()
    return (0.0, 0.0, int(fields[21]) * os.sysconf("SC_PAGE_SIZE"), 0, 0, 0, int(fields[17]), 0)


def virtual_mem():
    """In bytes: total, active, inactive, wired, free and speculative."""
    with open(f"{PROC}/meminfo") as file:
        total, free, available = (int(next(file).split()[1]) * 1024 for _ in range(3))
    return (total, total - available, available - free, 0, free, 0)


def proc_cmdline(pid):
    return _read_living(pid, "cmdline").split("\0")[:-1]


def proc_exe(pid):
    try:
        return readlink(f"{PROC}/{pid}/exe")
    except FileNotFoundError:
        raise ProcessLookupError(errno.ESRCH, "no such process") from None


def proc_environ(pid):
    """For Apple's own programs the call succeeds, and the environment is left out."""
    _may_fail("proc_environ")
    environment, program = _read_living(pid, "environ"), proc_exe(pid)
    is_hidden = program.startswith(_APPLES) and not os.path.basename(program).startswith(_NEVER_APPLES)
    return "" if is_hidden else environment


def _descriptors(pid):
    found = {}
    with contextlib.suppress(OSError):
        for number in os.listdir(f"{PROC}/{pid}/fd"):
            with contextlib.suppress(OSError):
                found[int(number)] = readlink(f"{PROC}/{pid}/fd/{number}")
    return found


def proc_open_files(pid):
    _may_fail("proc_open_files")
    _read_living(pid, "stat")
    return [(path, number) for number, path in _descriptors(pid).items() if path.startswith("/")]


class Libproc:
    """Returns the bytes written, or 0 for a failure. A pipe's two ends have different handles."""

    @staticmethod
    def proc_pidinfo(pid, flavor, _argument, buffer, size):
        assert flavor == 1, "only PROC_PIDLISTFDS"
        kinds = {number: 6 if path.startswith("pipe:") else 1 for number, path in _descriptors(pid).items()}
        listed = b"".join(struct.pack("iI", *entry) for entry in kinds.items())
        if buffer is None:
            return len(listed) and len(listed) + 20 * 8
        buffer.raw = listed[:size]
        return len(listed[:size])

    @staticmethod
    def proc_pidfdinfo(pid, number, flavor, buffer, size):
        assert flavor == 6, "only PROC_PIDFDPIPEINFO"
        try:
            inode = int(readlink(f"{PROC}/{pid}/fd/{number}").removeprefix("pipe:[").removesuffix("]"))
            writes = int(_read(pid, f"fdinfo/{number}").split()[3], 8) & os.O_WRONLY
        except (OSError, ValueError):
            return 0
        if size < 184:
            return 0
        struct.pack_into("QQ", buffer, 160, 2 * inode + writes, 2 * inode + 1 - writes)
        return 184
