"""The machines that were added to the private broker, and the link process that each has while the broker runs."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Literal

import msgspec

from pitasks.machine import daemons
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.machine.identity import this_machine
from pitasks.machine.patience import within
from pitasks.records.errors import BrokerError

# ssh adds to a socket's name, and gives some characters a meaning.
_FIT_FOR_SOCKETS = r"[\w./-]{1,70}"
_STOP_SECONDS = 10
CONNECTING = "it is connecting"


class AddedMachine(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    # Given here, so that it can't claim to be another.
    id: str
    target: str
    queues: tuple[str, ...] = ()
    is_drained: bool = False
    # What ssh needs of the environment in which it was added.
    variables: dict[str, str] = {}

    @property
    def own_queues(self) -> tuple[str, str]:
        return f"@{self.name}.{self.id}", self.name

    @property
    def all_queues(self) -> list[str]:
        return list(dict.fromkeys([*self.own_queues, *self.queues]))


class AddedMachines:
    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "added"

    def all(self) -> list[AddedMachine]:
        return [found for path in sorted(self.folder.glob("*.json")) if (found := self.get(path.stem))]

    def get(self, name: str) -> AddedMachine | None:
        path = self.folder / f"{name}.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=AddedMachine)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise BrokerError(f"{path} is damaged: {error}; delete it, and add the machine again") from None

    def save(self, machine: AddedMachine) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self.folder / f"{machine.name}.json", msgspec.json.encode(machine), mode=0o600, sync=True)

    def forget(self, machine: AddedMachine) -> None:
        (self.folder / f"{machine.name}.json").unlink(missing_ok=True)
        self.stop_link(machine.name)
        self.socket(machine, "door").unlink(missing_ok=True)
        for use in ("trouble", "log"):
            (self.folder / f"{machine.name}.{use}").unlink(missing_ok=True)

    def socket(self, machine: AddedMachine, use: Literal["door", "ssh"]) -> Path:
        return socket_folder(self.home) / f"{machine.id}.{use}"

    def trouble(self, name: str) -> str | None:
        """Why its link is not up, with the fix."""
        if not daemons.is_locked(self.lock(name)):
            return f"its link is not running; `pitasks machine add {name}` starts it"
        return read_or_empty(self.folder / f"{name}.trouble").decode() or None

    def note_trouble(self, name: str, trouble: str) -> bool:
        """Returns whether that is news."""
        path, text = self.folder / f"{name}.trouble", trouble.encode(errors="replace")
        if is_news := read_or_empty(path) != text:
            write_atomically(path, text, mode=0o600)
        return is_news

    def why_unserved(self, queue: str) -> str | None:
        """For a queue that an added machine should be serving."""
        for machine in self.all():
            if queue in machine.all_queues and machine.is_drained:
                return f"{machine.name} was drained; `pitasks machine add {machine.name}` puts it back to work"
            if queue in machine.all_queues:
                trouble = self.trouble(machine.name) or "its worker has yet to answer"
                return f"{machine.name} is not connected: {trouble}"
        return None

    def lock(self, name: str) -> Path:
        return self.folder / f"{name}.lock"

    def start_links(self) -> None:
        """Of several that start together, one gets the lock."""
        for machine in self.all():
            if not daemons.is_locked(lock := self.lock(machine.name)):
                argv = [sys.executable, "-P", "-m", "pitasks.remote.link", machine.name]
                also = {**machine.variables, **{name: os.environ[name] for name in daemons.AGENT if name in os.environ}}
                self.note_trouble(machine.name, CONNECTING)
                with contextlib.suppress(BlockingIOError):
                    daemons.start(argv, self.home, lock, lock.with_suffix(".log"), also=also, waits=False)

    def stop_link(self, name: str) -> None:
        """A link leaves once its lock is no longer in place."""
        leaving = self.folder / f"{name}.leaving"
        with contextlib.suppress(FileNotFoundError):
            self.lock(name).rename(leaving)
            within(_STOP_SECONDS, lambda: not daemons.is_locked(leaving), pause=0.02)
            leaving.unlink()


def socket_folder(home: Path) -> Path:
    """Where a link has its sockets, at either end. Only this account can enter it, and no sandbox shows it."""
    folder = home / "links"
    if not re.fullmatch(_FIT_FOR_SOCKETS, str(folder), re.ASCII):
        folder = Path(f"/tmp/pitasks-{this_machine().uid}")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    daemons.make_private(folder)
    return folder
