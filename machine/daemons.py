"""Starts the private server, workers and links. Each holds a lock file open, so a stale pid can't mislead."""

import contextlib
import fcntl
import os
import resource
import stat
from collections.abc import Mapping
from pathlib import Path

from pitasks.records.errors import BrokerError

# What says who and where the account is. A task from another machine sees these, and no more.
_BASIC = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR", "PITASKS_MACHINE")
_BASIC_PREFIXES = ("LC_", "XDG_")
# For the links that a private worker starts. Each login has its own.
AGENT = ("SSH_AUTH_SOCK", "KRB5CCNAME")
ADDED_WORKER_LOCK = "worker.lock"
# What Python and pitasks need to start as they did in the command.
_TO_START = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
    *("PITASKS_HOME", "PITASKS_IDLE_SECONDS", *AGENT),
)
_CRIPPLING_LIMITS = (resource.RLIMIT_FSIZE, resource.RLIMIT_CPU, resource.RLIMIT_AS, resource.RLIMIT_DATA)


def is_basic(variable: str) -> bool:
    return variable in _BASIC or variable.startswith(_BASIC_PREFIXES)


def start(
    command: list[str], home: Path, lock_path: Path, log_path: Path, *, also: Mapping[str, str] = {}, waits: bool = True
) -> None:
    """A daemon outlives the command that happens to start it, so it keeps as little of that command's as it can.

    It gets the variables in `also` too. Unless it `waits`, a lock that is held raises BlockingIOError.
    """
    import subprocess

    environment = {name: value for name, value in os.environ.items() if is_basic(name) or name in _TO_START}
    environment |= {**also, "PITASKS_DAEMON": str(home)}
    with open(lock_path, "ab", opener=private) as lock, open(log_path, "ab", opener=private) as log:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        # The lock travels as stdin. The shell exits at once, so the caller is left with no child to reap.
        subprocess.run(
            ["/bin/sh", "-c", 'exec 3<&0; "$@" <&3 3<&- &', "sh", *command],
            stdin=lock,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment,
            umask=0o022,
            preexec_fn=_lift_limits,
            start_new_session=True,
            check=True,
        )


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _lift_limits() -> None:
    for number in _CRIPPLING_LIMITS:
        for most in (resource.getrlimit(number)[1], resource.RLIM_INFINITY):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(number, (most, most))
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))
    with contextlib.suppress(OSError):
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))


def did_not_start(what: str, log: Path) -> BrokerError:
    return BrokerError(f"the private {what} did not start: {last_words(log)}; see {log}")


def last_words(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]


def is_ours(lock: Path) -> bool:
    """In a daemon: whether that is still the lock that it holds."""
    try:
        return os.path.samestat(lock.stat(), os.fstat(0))
    except OSError:
        return False


def move_aside(lock: Path) -> None:
    """Makes way for another worker, while this lock's holder finishes its tasks."""
    with contextlib.suppress(OSError):
        lock.rename(lock.with_name(f"worker-leaving-{os.urandom(7).hex()}.lock"))


def make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise BrokerError(f"{folder} is not a folder of yours; remove it, or set PITASKS_HOME to another folder")
    folder.chmod(0o700)


def is_locked(path: Path) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
