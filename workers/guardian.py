"""The small parent of a worker's loop. Each of the two cleans up if the other dies.

Whatever it imports before the fork stays in its memory for good, so the loop and the clean-up are imported later.
"""

import os
import signal
import sys

from pitasks.machine import linux
from pitasks.records.errors import BadInput, PitasksError

FAILED = 125


def guard(*, is_private: bool) -> int:
    """Runs a worker until it is drained. Returns its exit code, or minus the signal that killed it."""
    adopter = os.getpid() if linux.adopt_orphans() else None
    # A byte on this pipe is a request to stop. Its end means that this process has died.
    from_guardian, our_end = os.pipe()
    # On this one the loop names its broker, which the guardian needs only to clean up.
    from_loop, to_guardian = os.pipe()

    successor = _Successor()

    def pass_on(*_: object) -> None:
        os.write(our_end, b"!")
        successor.stop()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    loop_pid = os.fork()
    if loop_pid == 0:
        os.close(our_end)
        os.close(from_loop)
        os._exit(_be_the_loop(is_private, from_guardian, to_guardian, adopter))
    os.close(to_guardian)
    if not is_private:
        signal.signal(signal.SIGUSR1, lambda *_: successor.start())
    os.chdir("/")
    while (ended := successor.wait_for_any())[0] != loop_pid:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    with open(from_loop, "rb") as pipe:
        url = os.fsdecode(pipe.read())
    # A loop that was refused at the start has left nothing to clear.
    if code and url and (code != FAILED or _has_children()):
        from pitasks.workers.recovery import clean_up_after_loop

        clean_up_after_loop(url)
    try:
        while successor.pid:
            code = os.waitstatus_to_exitcode(successor.wait_for_any()[1])
    except ChildProcessError:  # The clean-up has reaped it.
        pass
    os.close(from_guardian)
    os.close(our_end)
    return code


class _Successor:
    """The worker that takes over after an upgrade. This process stays, since a service manager knows only its pid."""

    def __init__(self) -> None:
        self.pid = 0
        self._is_stopping = False

    def start(self) -> None:
        if not (self.pid or self._is_stopping):
            command = [sys.executable, "-P", "-m", "pitasks.workers.main", *sys.argv[1:]]
            # As a daemon, it is spared if this worker's loop dies. In a group of its own, it gets Ctrl-C only once.
            self.pid = os.posix_spawn(sys.executable, command, {**os.environ, "PITASKS_DAEMON": "/"}, setpgroup=0)

    def stop(self) -> None:
        self._is_stopping = True
        if self.pid:
            os.kill(self.pid, signal.SIGTERM)

    def wait_for_any(self) -> tuple[int, int]:
        pid, status = os.wait()
        if pid == self.pid:
            self.pid = 0
        return pid, status


def _be_the_loop(is_private: bool, from_guardian: int, to_guardian: int, adopter: int | None) -> int:
    try:
        os.setsid()  # A signal to the whole process group can't take both.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        if is_private:  # It has no need of click.
            from pitasks.workers.options import private_options as read_options
        else:
            from pitasks.workers.command_line import read_options
        with open(to_guardian, "wb") as pipe:
            options = read_options()
            pipe.write(os.fsencode(options.address.url))
        os.chdir("/")
        from pitasks.workers.loop import serve

        serve(options, from_guardian, adopter)
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except PitasksError as error:
        print(f"pitasks-worker: {error}", file=sys.stderr, flush=True)
        return 2 if isinstance(error, BadInput) else FAILED
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
