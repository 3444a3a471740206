"""Has the system start a command for this account after a reboot: systemd on Linux, and launchd on macOS."""

import os
import plistlib
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pitasks.machine import settings
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.machine.identity import digest
from pitasks.records.errors import Refused

_DRAIN_SECONDS = 3600


class Service(NamedTuple):
    argv: Sequence[str]
    variables: Mapping[str, str]
    # False for a command that leaves daemons behind and exits.
    stays: bool


class Systemd:
    def __init__(self, name: str) -> None:
        folder = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        self.path = Path(folder, "systemd", "user", f"{name}.service")

    def text(self, service: Service) -> bytes:
        lines = ["[Unit]", "Description=pitasks", "StartLimitIntervalSec=0", "", "[Service]"]
        lines += [f"Environment={_quoted(f'{name}={value}')}" for name, value in service.variables.items()]
        lines.append(f"ExecStart={' '.join(map(_quoted, service.argv))}")
        # `mixed` sends SIGTERM to the worker alone, so that its tasks can finish.
        staying = ["KillMode=mixed", f"TimeoutStopSec={_DRAIN_SECONDS}"]
        lines += staying if service.stays else ["Type=oneshot", "RemainAfterExit=yes"]
        lines += [
            "Restart=on-failure",
            "RestartSec=5",
            "OOMPolicy=continue",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return os.fsencode("\n".join([*lines, ""]))

    def start(self) -> str | None:
        _must("systemctl", "--user", "daemon-reload")
        _must("systemctl", "--user", "enable", "--now", self.path.name)
        if _complaint("loginctl", "--no-ask-password", "enable-linger"):
            return 'it starts only once you log in; to start it at boot, run `sudo loginctl enable-linger "$USER"`'
        return None

    def stop(self, *, stays: bool) -> None:
        _must("systemctl", "--user", "disable", *["--now", "--no-block"] * stays, self.path.name)


class Launchd:
    def __init__(self, name: str) -> None:
        self.path = Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"
        self._domain = f"gui/{os.getuid()}"

    def text(self, service: Service) -> bytes:
        job = {
            "Label": self.path.stem,
            "ProgramArguments": list(service.argv),
            "EnvironmentVariables": dict(service.variables),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "AbandonProcessGroup": True,
            "ExitTimeOut": _DRAIN_SECONDS,
            "ProcessType": "Interactive",  # Or its tasks would be throttled.
            "StandardErrorPath": str(settings.private_dir() / "service.log"),
        }
        return plistlib.dumps(job)

    def start(self) -> str | None:
        if _complaint("launchctl", "print", f"{self._domain}/{self.path.stem}"):
            _must("launchctl", "bootstrap", self._domain, str(self.path))
        return None

    def stop(self, *, stays: bool) -> None:
        _complaint("launchctl", "bootout", f"{self._domain}/{self.path.stem}")  # It may not be loaded.


def manager() -> Systemd | Launchd:
    """Each state folder has a service of its own."""
    name = f"pitasks-{digest(str(settings.state_dir()))[:8]}" if os.environ.get("PITASKS_HOME") else "pitasks"
    return Launchd(name) if sys.platform == "darwin" else Systemd(name)


def install(service: Service) -> tuple[Path, str | None]:
    """Returns its file, and anything that is left for the user to do."""
    system = manager()
    before = read_or_empty(system.path)
    system.path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(system.path, system.text(service))
    try:
        return system.path, system.start()
    except Refused:
        if not before:
            system.path.unlink()
        raise


def remove(*, stays: bool) -> Path | None:
    """None if there was none."""
    system = manager()
    if not system.path.exists():
        return None
    system.stop(stays=stays)
    system.path.unlink()
    return system.path


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n"}
    return f'"{word.translate(str.maketrans(escapes))}"'


def _complaint(*command: str) -> str | None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return f"there is no {command[0]} here"
    return done.stderr.strip() or f"it exited with code {done.returncode}" if done.returncode else None


def _must(*command: str) -> None:
    if complaint := _complaint(*command):
        fix = "run this from a login of your own, on a system that has such services"
        raise Refused(f"`{' '.join(command)}` failed: {complaint}", fix)
