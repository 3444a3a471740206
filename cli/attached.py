"""`--wait`: stays with a task, so that it behaves like a command run here."""

import contextlib
import errno
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from pitasks.broker import tasks
from pitasks.cli.common import FAILED
from pitasks.cli.pings import rounds_noting_pings
from pitasks.cli.printing import is_terminal, note, print_json, say
from pitasks.cli.results import as_placed
from pitasks.cli.stalls import explaining_stalls
from pitasks.machine.identity import this_machine
from pitasks.records import limits
from pitasks.records.errors import BrokerDown, PitasksError, Refused
from pitasks.records.results import Result, own_output
from pitasks.relay.messages import headline
from pitasks.relay.waiting import Mode, Waiting
from pitasks.task import Task
from pitasks.tasks import logs
from pitasks.tasks.logs import Chunk
from pitasks.tasks.options import awaits_readiness

_MOST_UNREAD_INPUTS = 8
# Wrappers such as `timeout` send one signal twice: to us, and to our group.
_SAME_SIGNAL_SECONDS = 0.5


class StopOnSignal:
    """The first Ctrl-C or SIGTERM stops the task, even one that is still being launched. The second leaves at once."""

    def __init__(self) -> None:
        self.signal = 0
        self._signalled_at = 0.0
        self._task: Task | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # The task outlives the terminal; its result is let go.
            signal.signal(signal.SIGHUP, lambda number, frame: sys.exit(128 + number))

    def watch(self, task: Task) -> None:
        self._task = task
        if self.signal:
            self.stop()

    def _on_signal(self, number: int, frame: object) -> None:
        if self.signal:
            if time.monotonic() - self._signalled_at < _SAME_SIGNAL_SECONDS:
                return
            raise KeyboardInterrupt
        self.signal, self._signalled_at = number, time.monotonic()
        # A handler runs in the middle of whatever the main thread was doing, so it uses no lock or socket itself.
        threading.Thread(target=self.stop, daemon=True).start()

    def stop(self) -> None:
        has_warned = False
        while self._task:
            try:
                self._task.kill()
                return
            except PitasksError as error:
                if not has_warned:
                    note(f"{self._task.id} has not been stopped, and runs on if you leave now: {error}")
                has_warned = True
                if not isinstance(error, BrokerDown):
                    return


# Stays with a task that has been launched with these options, and returns the code to exit with.
SeeThrough = Callable[[Task, StopOnSignal, Mapping[str, Any], bool], int]


def exit_code(result: Result, stopper: StopOnSignal, is_whole: bool) -> int:
    if stopper.signal and not result.ok:
        return 128 + stopper.signal
    return FAILED if not is_whole else result.exit_status if result.outcome else 0


def options_to_stay(options: Mapping[str, Any], *, json: bool) -> dict[str, Any]:
    """What `--wait` adds to the options of one shell command."""
    stays_to_the_end = not awaits_readiness(options)
    return {
        "split": not json and not os.path.sameopenfile(1, 2),
        "feeds_stdin": bool(options.get("stdin")) and stays_to_the_end and not is_viewed(options, json),
        # A key may give an earlier task, which has no pipe.
        "piped": stays_to_the_end and not (json or options.get("key") or is_viewed(options, json)),
    }


def is_viewed(options: Mapping[str, Any], json: bool) -> bool:
    """Whether our terminal becomes the task's, as with `pitasks attach`."""
    return bool(options.get("tty")) and not (json or awaits_readiness(options)) and os.isatty(0) and os.isatty(1)


def stay_with(
    start: Callable[[], Task], options: Mapping[str, Any], *, json: bool, see_through: SeeThrough | None = None
) -> int:
    """Launches the task, passes its output on, and returns the code to exit with. `options` are the launch's."""
    stdin = bool(options.get("stdin")) and not is_viewed(options, json)
    stopper = StopOnSignal()
    task = start()
    stopper.watch(task)
    if stdin:
        threading.Thread(target=_forward_stdin, args=[task, stopper, options], daemon=True).start()
    try:
        with explaining_stalls(task.session.broker, [task.id]):
            return (see_through or _see_through)(task, stopper, options, json)
    except SystemExit:  # The terminal has closed.
        if stdin:
            with contextlib.suppress(PitasksError):
                task.close_input()
        raise
    except PitasksError as error:
        raise PitasksError(f"lost sight of {task.id}, which was not stopped: {error}") from error


def _see_through(task: Task, stopper: StopOnSignal, options: Mapping[str, Any], json: bool) -> int:
    is_shell = task.record.kind == "shell-task"
    mode: Mode = "take-follow" if options.get("piped") else "take-ready"
    with task.session.waiting_for([task.id], mode, pingable=not is_shell) as waiting:
        is_whole, has_left = True, None
        if mode == "take-follow":
            is_whole = _pass_output_on(
                logs.chunks(task.session.broker, task.id, follow=True, piped_by=waiting), stopper
            )
        else:
            waiting.reserve()
            if is_viewed(options, json):
                from pitasks.cli.viewer import view  # Few launches need it.

                if has_left := view(task.session.broker, task.id):
                    note(f"{task.id} runs on")
                    return 0
            if is_shell and not json and has_left is None:
                is_whole = _pass_output_on(task.chunks(follow=True, until_ready=True), stopper)
        result = next(waiting.results()) if is_shell else _await_answer(task, waiting, prints=not json)
        if json:
            print_json(as_placed(waiting, result) if result.outcome else task.result())
        if not result.outcome:
            note(f"{task.id} is ready, and runs on")
        elif _needs_explaining(result) and stopper.signal != signal.SIGPIPE:
            note(headline(result))
        waiting.close([result])
    return exit_code(result, stopper, is_whole)


def _pass_output_on(chunks: Iterable[Chunk], stopper: StopOnSignal) -> bool:
    """False if a program that reads our stdout did not get all of the task's."""
    is_whole = True
    try:
        for chunk in chunks:
            if chunk.dropped:
                note(f"{chunk.dropped:,} bytes of the task's std{chunk.channel} were dropped here; send it to a file")
                is_whole &= chunk.channel == "err" or is_terminal()
            click.echo(chunk.data, nl=False, err=chunk.channel == "err")
    except BrokenPipeError:  # As in `| head`, which would have ended the command itself.
        stopper.signal = signal.SIGPIPE
        stopper.stop()
    return is_whole


def _await_answer(task: Task, waiting: Waiting, *, prints: bool) -> Result:
    """Meanwhile stderr gets the subagent's questions and, at a terminal, its progress."""
    shown = "\n"

    def show_progress() -> None:
        nonlocal shown
        with contextlib.suppress(PitasksError):  # The wait reports it.
            for text in task.follow() if sys.stderr.isatty() else ():
                click.echo(text, nl=False, err=True)
                shown = shown[-limits.ANSWER_BYTES :] + text
        click.echo(nl=not shown.endswith("\n"), err=True)

    progress = threading.Thread(target=show_progress, daemon=True)
    progress.start()
    [result] = next(rounds_noting_pings(waiting, task.session.mailbox))
    progress.join()
    answer = own_output(result).strip("\n")
    is_on_screen = is_terminal() and shown.rstrip().endswith(answer.rstrip())
    if prints and answer and not is_on_screen:
        say(answer)
    return result


def _needs_explaining(result: Result) -> bool:
    """Whether there is more to say than the exit code does."""
    is_elsewhere = result.host not in (None, this_machine().host)
    has_exited = result.state in ("completed", "failed") and not result.signal
    return bool(is_elsewhere or not has_exited or result.error or result.note or result.denied)


def _forward_stdin(task: Task, stopper: StopOnSignal, options: Mapping[str, Any]) -> None:
    # Each attempt reads it from the start, so with retries all of it is kept in Redis.
    can_stream, sent = options.get("feeds_stdin") and not (options.get("retries") or options.get("tty")), 0
    try:
        while data := _read_stdin():
            task.input(data)
            if can_stream and (sent := sent + len(data)) >= limits.PIPED_AFTER_BYTES:
                from pitasks.tasks.piping import write_input  # Few tasks are given that much.

                write_input(task.session.broker, task.id, _read_stdin)
                break
            while tasks.unread_inputs(task.session.broker, task.id) >= _MOST_UNREAD_INPUTS:
                time.sleep(0.01)
        task.close_input()
    except Refused:  # It ended before our stdin did.
        pass
    except (PitasksError, OSError) as error:
        # Left alone it would wait for ever, and with its stdin closed it would take a part for the whole.
        note(f"can't pass stdin on to {task.id}, so it is being stopped: {error}")
        stopper.stop()


def _read_stdin() -> bytes:
    try:
        return os.read(0, 1 << 18)
    except OSError as error:
        if error.errno == errno.EIO and stat.S_ISCHR(os.fstat(0).st_mode):  # How a terminal that has closed ends.
            return b""
        raise
