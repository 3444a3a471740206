"""What `map` and `rerun` share: a map's own options, and staying with one until it ends."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import click

from pitasks.broker import tasks
from pitasks.cli.attached import StopOnSignal, exit_code, stay_with
from pitasks.cli.launching import launch, with_notice
from pitasks.cli.printing import is_terminal, note, print_json
from pitasks.cli.results import as_placed, progress_bar
from pitasks.records.durations import format_duration
from pitasks.records.items import Tally
from pitasks.records.results import Result
from pitasks.relay.messages import headline
from pitasks.task import Task
from pitasks.tasks import items, logs

F = TypeVar("F", bound=Callable[..., Any])
_jobs = click.option("--jobs", "-j", type=int, metavar="N", help="Items at once. Default: one per CPU of each worker.")
_max_fails = click.option("--max-fails", type=int, metavar="N", help="Stop the rest once N items have failed.")


def pace_options(function: F) -> F:
    return _jobs(_max_fails(function))


def launch_map(start: Callable[[], Task], options: Mapping[str, Any], *, wait: bool, json: bool) -> None:
    if wait and options.get("stdin"):
        raise click.UsageError("items can't share our stdin; drop --wait, and send input to each as ID.N")
    if wait:
        code = stay_with(lambda: with_notice(start()), options, json=json, see_through=_see_through)
        click.get_current_context().exit(code)
    launch(start, wait=False, json=json)


def _see_through(task: Task, stopper: StopOnSignal, options: Mapping[str, Any], json: bool) -> int:
    """Each item's output is passed on as that item ends."""
    with task.session.waiting_for([task.id], "take-ready") as waiting:
        waiting.reserve()
        is_whole = json or _pass_output_on(task, stopper)
        result = as_placed(waiting, next(waiting.results()))
        if json:
            print_json(result)
        if stopper.signal != signal.SIGPIPE:
            _sum_up(result)
        waiting.close([result])
    return exit_code(result, stopper, is_whole)


def _pass_output_on(task: Task, stopper: StopOnSignal) -> bool:
    """False if a program that reads our stdout did not get all of the items'."""
    broker, line, is_whole = task.session.broker, _ProgressLine(), True
    rounds = items.rounds(broker, tasks.look_at(broker, task.id), items.outputs, lambda now: not now.state.ready)
    try:
        for whole, ended in rounds:
            for number, output in ended:
                line.clear()
                is_whole &= _write(f"{task.id}.{number}", logs.item_chunks(broker, output, is_patient=True))
            sys.stdout.flush()
            line.draw(whole.result.items)
    except BrokenPipeError:  # As in `| head`.
        stopper.signal = signal.SIGPIPE
        stopper.stop()
    finally:
        line.clear()
    return is_whole


def _write(label: str, chunks: Iterable[logs.Chunk]) -> bool:
    is_whole, last = True, b"\n"
    for chunk in chunks:
        if chunk.dropped:
            sys.stdout.flush()
            note(f"{chunk.dropped:,} bytes of the std{chunk.channel} of {label} were dropped here; send it to a file")
            is_whole &= chunk.channel == "err" or is_terminal()
        if chunk.channel == "err":
            sys.stdout.flush()
            click.echo(chunk.data, nl=False, err=True)
        else:
            sys.stdout.buffer.write(chunk.data)
        last = chunk.data or last
    if not last.endswith(b"\n") and is_terminal():  # The progress line would be drawn over it.
        sys.stdout.buffer.write(b"\n")
    return is_whole


class _ProgressLine:
    """The last line of a terminal's stderr."""

    def __init__(self) -> None:
        # Another program of a pipeline may be writing to the same terminal.
        self._is_wanted = sys.stderr.isatty() and (is_terminal() or os.path.isfile("/dev/fd/1"))
        self._began, self._is_drawn = time.monotonic(), False

    def draw(self, tally: Tally | None) -> None:
        if self._is_wanted and tally and tally.total:
            ended, waited = tally.completed + tally.failed, format_duration(int(time.monotonic() - self._began))
            failed = f", {tally.failed:,} failed" * bool(tally.failed)
            text = f"{progress_bar(ended, tally.total)} {ended:,} of {tally.total:,} ended{failed}, after {waited}"
            click.echo(f"\r\x1b[?7l{text}\x1b[K\x1b[?7h", nl=False, err=True, color=True)  # It must not wrap.
            self._is_drawn = True

    def clear(self) -> None:
        if self._is_drawn:
            click.echo("\r\x1b[K", nl=False, err=True, color=True)
            self._is_drawn = False


def _sum_up(result: Result) -> None:
    if not result.outcome:
        return note(f"{result.id} is ready, and runs on")
    if not result.ok or sys.stderr.isatty():
        note(headline(result))
    if result.items and not result.ok:
        click.echo(result.items.report(result.id, with_output=False), nl=False, err=True)
        note(f"`pitasks rerun {result.id} --failed` runs the items that did not complete")
