"""Starts a command under bubblewrap so that it begins and ends as it would without.

The processes are: bubblewrap; its init, which stays for as long as any other does; a shell; and the command. Bubblewrap
gives a death by signal N as the exit code 128+N. The shell's own complaint about that death tells the two apart.
"""

import os
import signal
from collections.abc import Callable

from pitasks.machine.spawn import OwnTerminal
from pitasks.policy.sandbox import bubblewrap
from pitasks.policy.sandbox.layout import Layout
from pitasks.records.sandbox import Sandbox
from pitasks.records.text import one_line

Environment = dict[bytes, bytes]
# Takes an argv, an environment and the descriptors of stdin, stdout and stderr. Returns the pid.
Spawn = Callable[[list[bytes], Environment, tuple[int, ...]], int]

_STARTED, _ALONE = b"\0started\0", b"\0alone\0"
# The shell's stderr is the report. `-p` keeps it from reading BASH_ENV, or taking functions from the environment.
# Signal 0 does nothing, and sent to -1 it tells whether the sandbox has any other process.
_SHELL = r"""trap : TERM; printf '\0started\0' >&2; (exec "$@" <&{0} 2>&{1} {0}<&- {1}>&-)
set -- $?; kill -0 -1 2>&- || printf '\0alone\0' >&2; exit $1"""
_REPORT_BYTES = 4096
# The shell drops or changes these, so they are set again after it.
_SHELLS_OWN = (b"SHELLOPTS", b"BASHOPTS", b"IFS", b"PS1", b"PS2", b"PS4")


class Wrapper:
    def __init__(self, sandbox: Sandbox, layout: Layout) -> None:
        self._bwrap, self._bash, self._setsid = map(bubblewrap.system_program, ("bwrap", "bash", "setsid"))
        self._sandbox, self._layout = sandbox, layout
        self._report: int | None = None
        self.left_nothing = False

    def start(
        self, spawn: Spawn, argv: list[bytes], cwd: bytes, environment: Environment, stdio: tuple[int, ...]
    ) -> int:
        """The variables go by a file, so they neither act on bubblewrap nor show in its command line."""
        self._report = os.memfd_create("report")
        with bubblewrap.Lent() as lent:
            words = [*map(os.fsencode, bubblewrap.options(self._sandbox, self._layout, lent)), b"--chdir", cwd]
            words += [b"--clearenv", *(word for variable in environment.items() for word in (b"--setenv", *variable))]
            arguments = lent.file_with(word + b"\0" for word in words)
            script = _SHELL.format(lent.descriptor(os.dup(stdio[0])), lent.descriptor(os.dup(stdio[2])))
            before = [self._bwrap, "--args", arguments, self._bash, "-pc", script, "sandbox"]
            if again := [os.fsdecode(name + b"=" + environment[name]) for name in _SHELLS_OWN if name in environment]:
                before += [bubblewrap.system_program("env"), *again]
            before += [self._setsid, *["--ctty"] * isinstance(stdio[0], OwnTerminal), "--"]
            marker = {
                name: value for name, value in environment.items() if name in (b"PITASKS_TASK", b"PITASKS_ATTEMPT")
            }
            nothing = os.open(os.devnull, os.O_RDONLY)
            lent.callback(os.close, nothing)
            return spawn([*map(os.fsencode, before), *argv], marker, (nothing, stdio[1], self._report))

    def status_of_command(self, status: int) -> int:
        """From bubblewrap's own: an exit code, or minus a signal. Raises if the command never began."""
        assert self._report is not None
        before, started, after = os.pread(self._report, _REPORT_BYTES, 0).partition(_STARTED)
        if not started and status >= 0:
            raise bubblewrap.failure(one_line(before.decode(errors="replace"), 300))
        after, self.left_nothing = after.removesuffix(_ALONE), after.endswith(_ALONE)
        # A shell says nothing of these two, so they are taken for the signals that they nearly always are.
        is_signal = after or status - 128 in (signal.SIGINT, signal.SIGPIPE)
        return 128 - status if is_signal and status - 128 in signal.valid_signals() else status

    def close(self) -> None:
        if self._report is not None:
            os.close(self._report)
