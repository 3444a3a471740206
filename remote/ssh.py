"""The person's own ssh, with one connection that every step shares, so that it logs in once."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from pitasks.broker.private.added import AddedMachine, AddedMachines
from pitasks.machine.patience import within
from pitasks.records.errors import PitasksError
from pitasks.records.text import one_line

# Whatever their settings say, the machine gets no agent, display, ticket or port of theirs.
_SETTINGS = (
    *("ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "Tunnel=no", "PermitLocalCommand=no"),
    *("GSSAPIDelegateCredentials=no", "RemoteCommand=none", "RequestTTY=no", "ControlMaster=auto"),
    *("ControlPersist=30", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=3"),
)
# A login shell sets the PATH and pip's settings. csh has no way to give it a command.
_IN_LOGIN_SHELL = (
    'export PITASKS_STEP="$1"; case "${SHELL:-csh}" in *csh) exec sh -c "$1";; esac; '
    """exec "$SHELL" -l -c 'exec sh -c "$PITASKS_STEP"'"""
)
# Before each line that is meant for us, since a login may print anything.
MARK = "pitasks: "
_LONGEST_LINE = 4096
_DENIED = ("Permission denied", "Host key verification failed", "Too many authentication failures")


class StepFailed(PitasksError):
    """It names the step, and its fix."""

    def __init__(self, step: str, cause: str, fix: str) -> None:
        super().__init__(f"can't {step}: {one_line(cause, 600) or 'it gave no reason'}", fix)


class Unreachable(StepFailed):
    """The network may mend this by itself."""


class Session:
    """A shell line that is running there."""

    def __init__(self, process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process, self._errors, self._input, self._output = process, errors, process.stdin, process.stdout

    def send(self, data: bytes) -> None:
        """If it has ended, that shows in what is heard."""
        with contextlib.suppress(BrokenPipeError):
            self._input.write(data)
            self._input.flush()

    def end_input(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()

    def hear(self) -> str | None:
        """Its next marked line, or None once it has ended."""
        while line := self._output.readline(_LONGEST_LINE):
            _, mark, said = line.decode(errors="replace").partition(MARK)
            if mark:
                return said.rstrip("\n")
        return None

    def outcome(self) -> tuple[int, str]:
        """Its exit code, and the last lines of its errors."""
        return self._process.wait(), _last_words(self._errors)


class Ssh:
    def __init__(self, machines: AddedMachines, machine: AddedMachine) -> None:
        self.machine = machine
        self._control = machines.socket(machine, "ssh")

    def connect(self, tell: Callable[[str], object] | None = None) -> None:
        """Unless it is connected already. With someone to `tell`, ssh may ask at the terminal, as for a password."""
        target, settings = self.machine.target, [*_SETTINGS, *["BatchMode=yes"] * (not tell)]
        command = ["ssh", *(f"-o{one}" for one in settings), "-S", str(self._control), "--", target, "true"]
        try:
            code, said = _run(command, tell)
        except FileNotFoundError:
            raise StepFailed(f"connect to {target}", "there is no `ssh` on PATH", "install OpenSSH") from None
        if code and any(sign in said for sign in _DENIED):
            fix = f"see that `ssh {target}` logs in with no question, as with a key in ssh-agent, and add it again"
            raise StepFailed(f"log in to {target}", said, fix)
        if code:
            raise Unreachable(f"connect to {target}", said, f"see that `ssh {target}` works")

    def disconnect(self) -> None:
        if self._control.exists():
            _run(self._shared("-O", "exit"))

    def forward(self, there: str, here: Path) -> str:
        """Returns ssh's complaint, if it has one."""
        code, said = _run(self._shared("-O", "forward", "-R", f"{there}:{here}"))
        return said or "ssh failed" if code else ""

    @contextlib.contextmanager
    def session(self, line: str) -> Iterator[Session]:
        """`line` is for sh. It passes through the account's own shell, so it may hold no newline, `\\` or `!`."""
        command = [*self._shared(), shlex.join(["sh", "-c", _IN_LOGIN_SHELL, "sh", line])]
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
            try:
                yield Session(process, errors)
            finally:
                process.kill()
                with contextlib.suppress(BrokenPipeError), process:
                    pass

    def run(self, line: str, data: bytes = b"", on_line: Callable[[str], object] = str) -> tuple[int, str]:
        with self.session(line) as session:
            session.send(data)
            session.end_input()
            while (said := session.hear()) is not None:
                on_line(said)
            return session.outcome()

    def _shared(self, *options: str) -> list[str]:
        """Only ever through the open connection: with no settings of its own, it must not make another."""
        return ["ssh", "-F", "/dev/null", "-oProxyCommand=false", "-T", "-S", str(self._control), *options, "machine"]


def _run(command: list[str], tell: Callable[[str], object] | None = None) -> tuple[int, str]:
    """`tell` gets what it says while it waits, such as an address at which to approve the login."""
    # Not a pipe, which the connection that stays behind would keep open.
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors) as process,
    ):
        told = 0
        while tell and not within(1, lambda: process.poll() is not None, pause=0.01):
            said = os.pread(errors.fileno(), _LONGEST_LINE, told)
            told += len(said)
            for line in said.decode(errors="replace").splitlines():
                tell(line)
        return process.wait(), _last_words(errors)


def _last_words(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, 2) - _LONGEST_LINE))
    return " ".join(errors.read().decode(errors="replace").strip().splitlines()[-3:])
