"""Starts a task's main process: in a session of its own, and with its launcher's settings."""

import contextlib
import errno
import fcntl
import os
import re
import resource
import shutil
import signal
import stat
import subprocess
import termios
from collections.abc import Callable
from functools import lru_cache, partial

from pitasks.machine import linux, tag_files
from pitasks.machine.context import LIMITS, Context

_ASSIGNMENT = re.compile(rb"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# What the worker's threads may open while it has a task's limit on open files.
_SPARE_DESCRIPTORS = 32
_OPEN_FILES, _CORE_SIZE = "ulimit -n", "ulimit -c"
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_tag_new_processes = linux.tag_new_processes if linux.CAN_TAG else tag_files.tag_new_processes


class MissingDirectory(OSError):
    pass


class OwnTerminal(int):
    """A descriptor for stdin which is also to be the controlling terminal of the new session."""


def shell_argv(line: bytes, environment: dict[bytes, bytes]) -> list[bytes]:
    return [_shell(environment.get(b"PATH")), b"-c", line]


@lru_cache(maxsize=16)
def _shell(path: bytes | None) -> bytes:
    return _find(b"bash", path) or _find(b"bash", None) or b"/bin/sh"


def _find(program: bytes, path: bytes | None, cwd: bytes = b"/") -> bytes | None:
    """Popen's own search would pass over a script with no `#!` line, and run another program of that name."""
    folders = (os.path.join(cwd, folder) for folder in (os.fsencode(os.defpath) if path is None else path).split(b":"))
    return shutil.which(program, path=os.fsdecode(b":".join(folders)))


def _program(argv: list[bytes], cwd: bytes, environment: dict[bytes, bytes]) -> bytes:
    program = argv[0] if b"/" in argv[0] else _find(argv[0], environment.get(b"PATH"), cwd)
    if program is None:
        advice = "give shell syntax, a builtin or a function as one quoted line"
        raise FileNotFoundError(errno.ENOENT, f"not found on the task's PATH; {advice}")
    return program


def check_program(argv: list[bytes], cwd: bytes, environment: dict[bytes, bytes]) -> None:
    """For a command that a wrapper is to start. Raises what starting it directly would."""
    try:
        os.stat(cwd + b"/")
    except OSError as error:
        raise MissingDirectory(error.errno, error.strerror) from None
    program = os.path.join(cwd, _program(argv, cwd, environment))
    if not (stat.S_ISREG(os.stat(program).st_mode) and os.access(program, os.X_OK)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def without_assignments(argv: list[bytes], environment: dict[bytes, bytes]) -> list[bytes]:
    """Moves leading words such as `MODE=ci` into the environment, as a shell would."""
    while len(argv) > 1 and (assignment := _ASSIGNMENT.fullmatch(argv[0])):
        environment[assignment[1]], argv = assignment[2], argv[1:]
    return argv


def stop_ignoring_signals() -> None:
    """A program that is started inherits an ignored signal, but not a handler. Python's own are reset at each start."""
    for number in signal.valid_signals().difference(_IGNORED_BY_PYTHON):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL if number == signal.SIGCHLD else lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


class Spawner:
    """Starts processes with the settings of `wanted`, from one whose own are `own`."""

    def __init__(self, own: Context, wanted: Context) -> None:
        self._own, self._wanted = own, wanted
        self._steps = own.steps_to(wanted)
        # Taking these on for a moment does a worker no harm, and spares it a fork, which takes four times as long.
        self._borrowed = [
            name
            for name in (_OPEN_FILES, _CORE_SIZE)
            if name in self._steps and own.limits[name][1] == wanted.limits[name][1]
        ]

    def spawn(
        self, task_id: str, argv: list[bytes], cwd: bytes, environment: dict[bytes, bytes], stdio: tuple[int, ...]
    ) -> int:
        """Returns the pid."""
        program = _program(argv, cwd, environment)
        start = partial(self._start, task_id, cwd, environment, stdio)
        try:
            return start(program, argv)
        except OSError as error:
            if error.filename == cwd:
                raise MissingDirectory(error.errno, error.strerror) from None
            if error.errno == errno.ENOEXEC:  # A script with no `#!` line, which a shell runs itself.
                argv = [*shell_argv(b'exec -- "$0" "$@"', environment), *argv]
                return start(argv[0], argv)
            if error.errno == errno.ENOENT and os.path.exists(os.path.join(cwd, program)):
                error.strerror = "its interpreter does not exist; check its `#!` line, and that this ends in no CR"
            raise

    def _start(
        self,
        task_id: str,
        cwd: bytes,
        env: dict[bytes, bytes],
        stdio: tuple[int, ...],
        program: bytes,
        argv: list[bytes],
    ) -> int:
        has_room = max(stdio) + _SPARE_DESCRIPTORS < self._wanted.limits[_OPEN_FILES][0]
        borrowed = self._borrowed if has_room and len(self._borrowed) == len(self._steps) else []
        in_child = {} if borrowed else self._steps
        if isinstance(stdio[0], OwnTerminal):
            in_child = {**in_child, "terminal": _take_terminal}
        try:
            for name in borrowed:
                self._steps[name]()
            _tag_new_processes(task_id)
            if not in_child and self._own.umask == self._wanted.umask:
                # Popen then says which step failed. Conda's Python can't ask for a session in this way.
                with contextlib.suppress(OSError, NotImplementedError):
                    return _spawn_quickly(program, argv, cwd, env, stdio)
            process = subprocess.Popen(
                argv,
                executable=program,
                stdin=stdio[0],
                stdout=stdio[1],
                stderr=stdio[2],
                cwd=cwd,
                env=env,
                umask=self._wanted.umask,
                preexec_fn=partial(_take, in_child) if in_child else None,
                start_new_session=True,
                close_fds=False,  # None of the worker's is inheritable.
            )
        finally:
            _tag_new_processes(None)
            for name in borrowed:
                resource.setrlimit(LIMITS[name], self._own.limits[name])
        process.returncode = 0  # The worker reaps it, so Popen must not.
        return process.pid


def _spawn_quickly(
    program: bytes, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdio: tuple[int, ...]
) -> int:
    """In under half of Popen's time. The whole process is in `cwd` for a moment, so its threads use absolute paths."""
    actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(stdio)]
    home = os.getcwdb()
    os.chdir(cwd)
    try:
        return os.posix_spawn(program, argv, env, file_actions=actions, setsid=True, setsigdef=_IGNORED_BY_PYTHON)
    finally:
        os.chdir(home)


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _take(steps: dict[str, Callable[[], None]]) -> None:
    """In the child. It must not run less confined than it was asked to."""
    for name, step in steps.items():
        try:
            step()
        except (OSError, ValueError) as error:
            os.write(2, f"pitasks: can't give the task its launcher's `{name}`: {error}\n".encode())
            os._exit(125)
