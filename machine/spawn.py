"""Starts a task's main process: in a session of its own, with no terminal, and without forking Python."""

import errno
import os
import shutil
import signal
from functools import lru_cache

from pitasks.machine import linux

# Python ignores some of these, and a worker started in the background inherits others as ignored.
_DEFAULT_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


class MissingDirectory(OSError):
    pass


def shell_argv(line: bytes, environment: dict[bytes, bytes]) -> list[bytes]:
    return [_shell(environment.get(b"PATH")), b"-c", line]


@lru_cache(maxsize=16)
def _shell(path: bytes | None) -> bytes:
    found = _find(b"bash", path) or _find(b"bash", os.fsencode(os.defpath))
    return found if found and os.path.isabs(found) else b"/bin/sh"


def _find(program: bytes, path: bytes | None) -> bytes | None:
    return shutil.which(program, path=None if path is None else os.fsdecode(path))


def spawn(task_id: str, argv: list[bytes], cwd: bytes, environment: dict[bytes, bytes], stdio: tuple[int, ...]) -> int:
    """Returns the pid. posix_spawn can't set a directory, so this process steps into it for a moment."""
    home = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    try:
        try:
            os.chdir(cwd)
        except OSError as error:
            raise MissingDirectory(error.errno, error.strerror) from None
        program = argv[0] if b"/" in argv[0] else _find(argv[0], environment.get(b"PATH"))
        if program is None:
            raise FileNotFoundError(errno.ENOENT, "not found on the task's PATH")
        actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(stdio)]
        linux.tag_new_processes(task_id)
        return os.posix_spawn(program, argv, environment, file_actions=actions, setsid=True, setsigdef=_DEFAULT_SIGNALS)
    finally:
        linux.tag_new_processes(None)
        os.fchdir(home)
        os.close(home)
