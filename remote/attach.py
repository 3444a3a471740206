"""Runs on an added machine for as long as one ssh session lasts. It puts the link's socket in place, and sees to it
that there is a worker, which outlives the session.

It reads a `Greeting`, says where ssh should listen, and then gets a line each second: `serve` or `rest`.
"""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path
from urllib.parse import quote

import msgspec

from pitasks.broker.private.added import socket_folder
from pitasks.broker.sealing import keep_given_keys
from pitasks.machine import daemons
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.machine.identity import digest, new_token
from pitasks.remote.ssh import MARK

# A connection that has died may not be closed for hours.
_SILENCE_SECONDS = 60
_OF_THE_SESSION = ("SSH_", "PITASKS_", "PWD", "OLDPWD", "SHLVL", "DISPLAY")


class Greeting(msgspec.Struct):
    name: str
    id: str
    queues: tuple[str, ...]
    # By queue, for what is sent there sealed.
    keys: dict[str, bytes]


def main() -> None:
    greeting = msgspec.json.decode(_next_line(), type=Greeting)
    build = Path(sys.prefix)
    home = build.parents[1] / "state"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_SESSION)}
    variables["PATH"] = os.pathsep.join([str(build / "commands"), variables.get("PATH", os.defpath)])
    os.environ.update(PITASKS_HOME=str(home), PITASKS_MACHINE=f"{greeting.name}@{greeting.id}")
    keep_given_keys(greeting.keys)
    # sshd won't listen on a name that a dead connection has left behind.
    socket, fresh = socket_folder(home) / greeting.id, socket_folder(home) / new_token()
    _say(str(fresh))
    worker = _Worker(home, f"link://{quote(bytes(socket))}", greeting.queues, variables)
    while order := _next_line():
        with contextlib.suppress(FileNotFoundError):
            fresh.replace(socket)
        if not socket.exists():
            sys.exit("its socket has been removed")
        _say(worker.ensure() if order == b"serve\n" else "")
        worker.clear_older_builds()


def _next_line() -> bytes:
    signal.alarm(_SILENCE_SECONDS)
    return sys.stdin.buffer.readline()


def _say(text: str) -> None:
    print(MARK + text, flush=True)


class _Worker:
    """Its lock file says what it was started as. One whose lock has been moved aside retires."""

    def __init__(self, home: Path, url: str, queues: tuple[str, ...], variables: dict[str, str]) -> None:
        self._home, self._lock, self._log = home, home / daemons.ADDED_WORKER_LOCK, home / "worker.log"
        self._argv = [sys.executable, "-P", "-m", "pitasks.workers.main", "--url", url, "here", *queues]
        self._label = digest(*self._argv).encode()
        self._argv += [f"--pass-env={name}" for name in variables]
        self._variables = variables
        self._starts_in_a_row = 0
        self._has_cleared = False

    def ensure(self) -> str:
        """Returns what is wrong."""
        if daemons.is_locked(self._lock):
            if read_or_empty(self._lock) == self._label:
                self._starts_in_a_row = 0
                return ""
            daemons.move_aside(self._lock)
        trouble = daemons.last_words(self._log) if self._starts_in_a_row > 1 else ""
        self._starts_in_a_row += 1
        write_atomically(self._lock, self._label, mode=0o600)
        daemons.start(self._argv, self._home, self._lock, self._log, also=self._variables)
        return trouble

    def clear_older_builds(self) -> None:
        """Once no worker has one of them in use."""
        leaving = list(self._home.glob("worker-leaving-*.lock"))
        if self._has_cleared or read_or_empty(self._lock) != self._label or any(map(daemons.is_locked, leaving)):
            return
        self._has_cleared, build = True, Path(sys.prefix)
        for lock in leaving:
            lock.unlink(missing_ok=True)
        for kept in (build, build.parents[1] / "dependencies" / (build / "complete").read_text()):
            for other in set(kept.parent.iterdir()) - {kept}:
                shutil.rmtree(other, ignore_errors=True)


if __name__ == "__main__":
    main()
