"""Who and where this process is.

A machine's id comes from the host name that it first had. The state folder remembers that name, under keys that a
new name doesn't change.
"""

import contextlib
import hashlib
import os
import pwd
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec

from pitasks.machine import settings
from pitasks.machine.files import read_or_empty
from pitasks.machine.liveness import Process, this_boot
from pitasks.records.errors import BadInput

# Linux gives the namespaces that it boots with these fixed numbers.
_HOST_NAMESPACES = {"pid": "pid:[4026531836]", "uts": "uts:[4026531838]"}


class Machine(msgspec.Struct, frozen=True):
    """One account on one machine. Only `host` ever changes."""

    host: str
    user: str
    id: str
    first_host: str
    # As seen from outside any user namespace.
    uid: int

    @property
    def queue(self) -> str:
        """Its own queue. No shared queue's name can hold an `@`."""
        return f"@{self.first_host}.{self.id}"


class _Origin(msgspec.Struct, frozen=True):
    """What a machine's id is made from, besides /etc/machine-id."""

    name: str
    uid: int

    @property
    def id(self) -> str:
        return digest(self.name, _machine_id(), str(self.uid))[:10]


def this_machine() -> Machine:
    chosen_name = os.environ.get("PITASKS_MACHINE")
    return _machine(chosen_name or _host_name(), chosen_name, os.environ.get("PITASKS_HOME"))


def remember_machine() -> None:
    """Call once a broker may come to hold this machine's id. A folder that can't be written starts no task either."""
    chosen_name = os.environ.get("PITASKS_MACHINE")
    origin = _origin(chosen_name, os.environ.get("PITASKS_HOME"))
    with contextlib.suppress(OSError, BadInput):
        for key in _keys(chosen_name):
            if not _recall(settings.state_dir(), key):
                (settings.private_dir("machines") / f"{key}.{origin.uid}").write_bytes(msgspec.json.encode(origin))


@cache
def _machine(name: str, chosen_name: str | None, home: str | None) -> Machine:
    origin = _origin(chosen_name, home)
    # An added machine is told its id, as NAME@ID.
    told = re.fullmatch(r"(.+)@([0-9a-f]{10})", chosen_name) if chosen_name else None
    user = str(origin.uid)
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(origin.uid).pw_name
    if told:
        return Machine(_plain(told[1]), user, told[2], _plain(told[1]), origin.uid)
    return Machine(_plain(name), user, origin.id, _plain(origin.name), origin.uid)


@cache
def _origin(chosen_name: str | None, home: str | None) -> _Origin:
    """Cached, so that a process keeps its identity whatever becomes of the state folder."""
    return next(_known_origins(chosen_name, home), None) or _Origin(chosen_name or _host_name(), _account())


def _known_origins(chosen_name: str | None, home: str | None) -> Iterator[_Origin]:
    # A new PITASKS_HOME is still the machine that the usual folder knows.
    for folder in map(settings.folder, [home, None] if home else [None]):
        yield from filter(None, (_recall(folder, key) for key in _keys(chosen_name)))
        # One who has moved to a shared broker may have left the private one under an older name.
        if not (chosen_name or _is_container() or settings.setting("url")):
            yield from _origins_of_private_workers(folder)


def _keys(chosen_name: str | None) -> list[str]:
    """What tells this machine from others that share its state folder, best first."""
    if chosen_name:
        return [digest("chosen", chosen_name, _machine_id())]
    by_name = digest("name", _host_name(), _machine_id())
    # A container's machine id may be its image's.
    if not _is_container() and (lasting := _machine_id().strip() or _hardware_id()):
        return [digest("machine", lasting), by_name]
    with contextlib.suppress(OSError):  # Its first process is its own, for as long as it runs.
        return [digest("run", this_boot(), msgspec.json.encode(Process.of(1))), by_name]
    return [by_name]


def _recall(folder: Path, key: str) -> _Origin | None:
    own = folder / "machines" / f"{key}.{_account()}"
    # In nested user namespaces, only a file's owner shows which account this is.
    return _read(own) or next((_read(path) for path in _records(folder, key) if _is_ours(path)), None)


def _records(folder: Path, key: str = "") -> list[Path]:
    try:
        return [folder / "machines" / name for name in os.listdir(folder / "machines") if name.startswith(key)]
    except OSError:
        return []


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.stat().st_uid == os.getuid()
    return False


def _read(record: Path) -> _Origin | None:
    try:
        return msgspec.json.decode(record.read_bytes(), type=_Origin)
    except (OSError, msgspec.DecodeError):
        return None


def _origins_of_private_workers(folder: Path) -> list[_Origin]:
    """A release that remembered no name left its id in a lock file's name, and the host name in the worker's log."""
    try:
        locks = " ".join(lock.name for lock in (folder / "broker").glob("worker-*.lock"))
        log = (folder / "broker" / "worker.log").read_text(errors="replace")
    except OSError:
        return []
    names = [_host_name(), *reversed(re.findall(r"worker (\S+)\.[0-9a-f]{8} serves", log))]
    origins = [_Origin(name, uid) for name in dict.fromkeys(names) for uid in (_account(), os.getuid())]
    of_other_machines = set(map(_read, _records(folder)))
    return [origin for origin in origins if origin.id in locks and origin not in of_other_machines]


def _host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", name)


@cache
def _machine_id() -> str:
    return read_or_empty("/etc/machine-id").decode()


@cache
def _hardware_id() -> str:
    """A Mac's own UUID."""
    if sys.platform != "darwin":
        return ""
    import ctypes

    found, timeout = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(1, 0)
    ask = getattr(ctypes.CDLL(None), "gethostuuid", None)
    return found.raw.hex() if ask and ask(found, timeout) == 0 else ""


@cache
def _is_container() -> bool:
    """A sandbox has processes of its own too, but shares the machine's name."""
    with contextlib.suppress(OSError):
        return all(os.readlink(f"/proc/self/ns/{kind}") != first for kind, first in _HOST_NAMESPACES.items())
    return False


@cache
def _account() -> int:
    """Under `unshare -r` a user sees itself as root."""
    match read_or_empty("/proc/self/uid_map").split():
        case [b"0", outside, b"1"]:
            return int(outside)
    return os.getuid()


def digest(*parts: str | bytes) -> str:
    """A short, stable name for some values."""
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:24]


def new_token() -> str:
    return os.urandom(7).hex()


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
    return f"cli-{_plain(root.name)[:24]}-{digest(this_machine().id, str(root))[:8]}"
