"""Clears up after a worker of this machine that died: its processes, and the outcomes that it had not sent."""

import contextlib
import os
from functools import partial

import msgspec

from pitasks.broker import fleet, tasks, working
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.broker.requests import batches, each
from pitasks.broker.working import Finished
from pitasks.machine import linux, settings
from pitasks.machine.files import remove_path
from pitasks.machine.identity import this_machine
from pitasks.machine.logfile import log_prefix, read_log, sizes_on_disk
from pitasks.machine.processes import Target, kill_descendants, stop_now
from pitasks.policy.sandbox import placeholders, scratch
from pitasks.records import limits
from pitasks.records.attempts import run_id
from pitasks.records.errors import BrokerDown, BrokerError, PitasksError
from pitasks.records.logs import Channel
from pitasks.records.results import Ending, Usage
from pitasks.records.text import excerpt
from pitasks.workers.journal import Entry, Started, abandoned_journals, delete_journal
from pitasks.workers.options import Options
from pitasks.workers.worker_log import log, start_logging

_REPORTS_AT_ONCE = 32


def clean_up_after_loop(url: str) -> None:
    """In the guardian, to which the dead loop's tasks have passed."""
    start_logging()
    log.error("the worker's loop died; stopping its tasks")
    if linux.IS_LINUX:  # Elsewhere orphans go to init, and only the journal leads to them.
        kill_descendants(1.0)
    try:
        recover(Broker(Address(url)), Options(Address(url)))
    except PitasksError as error:
        log.error("this machine's next worker will report its tasks: %s", error)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def recover(broker: Broker, options: Options) -> None:
    """A journal stays until Redis has all of it, so this can be tried again."""
    # Every dead worker's processes are stopped before Redis is asked anything, since it may be away.
    for _, entries in abandoned_journals(options.folder("journals")):
        _stop_leftovers(entries, [])
    for path, entries in abandoned_journals(options.folder("journals")):
        worker, held = path.stem, []
        with contextlib.suppress(BrokerError):
            # A claim of its own may still be on its way to Redis, and must take nothing more.
            broker.run(fleet.drain(worker=worker, order="cancel"))
            states = tasks.states(broker, fleet.assigned_tasks(broker, worker))
            held = [run_id(state.id, state.attempt_number) for state in states if state]
        _stop_leftovers(entries, held)  # On a full disk, a task may have started with no entry.
        finished = {(entry.id, entry.number): entry for entry in entries if isinstance(entry, Finished)}
        _report(broker, worker, finished, str(options.folder("logs")))
        broker.run(fleet.dismiss_worker(worker=worker))
        delete_journal(path)
        log.warning("cleared up after worker %s, which died", worker)


def _stop_leftovers(entries: list[Entry], held: list[str]) -> None:
    mains = {entry.id: entry.main for entry in entries if isinstance(entry, Started)}
    unfinished = {*mains, *held} - {run_id(entry.id, entry.number) for entry in entries if isinstance(entry, Finished)}
    stop_now([Target(task_id, mains.get(task_id), kill_after=0.3, give_up_after=1.5) for task_id in unfinished])
    placeholders.sweep()
    for task_id in unfinished:
        for folder in (scratch.folder_of(task_id), settings.state_dir() / "doors" / task_id):
            with contextlib.suppress(OSError):
                remove_path(folder)


def _report(broker: Broker, worker: str, finished: dict[tuple[str, int], Finished], log_dir: str) -> None:
    sizes = sizes_on_disk(log_dir)
    for batch in batches(fleet.assigned_tasks(broker, worker), _REPORTS_AT_ONCE):
        outputs, outcomes = [], []
        for task_id, details in zip(batch, tasks.look(broker, batch), strict=True):
            number = details.state.attempt_number if details else 1
            prefixes: dict[Channel, str] = {name: log_prefix(log_dir, task_id, name, number) for name in ("out", "err")}
            logs = {name: (prefix, sizes[prefix]) for name, prefix in prefixes.items() if sizes.get(prefix)}
            for channel, (prefix, size) in logs.items():
                outputs.append(working.append_log(worker, task_id, channel, partial(read_log, prefix), 0, size, number))
            done = finished.get((task_id, number)) or _as_lost(task_id, logs, details.result.usage if details else None)
            done.number = number
            outcomes.append(working.finish(worker=worker, link=None, outcomes=[done]))
        try:
            broker.run(each(outputs))
        except BrokerDown:
            raise
        except BrokerError:  # A full Redis refuses logs, but takes outcomes.
            pass
        broker.run(each(outcomes))
    # Those that were given up meanwhile arrive late. The rest are stored already, which does no harm.
    for late in batches(list(finished.values()), _REPORTS_AT_ONCE):
        broker.run(working.finish(worker=worker, link=None, outcomes=late))


def _as_lost(task_id: str, logs: dict[Channel, tuple[str, int]], usage: Usage | None) -> Finished:
    parts = [
        excerpt(partial(read_log, prefix), size, limits.OUTPUT_BYTES // len(logs)) for prefix, size in logs.values()
    ]
    ending = Ending(
        output="".join(text for text, _ in parts),
        dropped_bytes=sum(dropped for _, dropped in parts),
        error=f"its worker on {this_machine().host} died, so how the task ended is unknown",
        usage=usage,
    )
    sizes = {channel: size for channel, (_, size) in logs.items()}
    return Finished(task_id, "lost", msgspec.Raw(msgspec.json.encode(ending)), sizes.get("out", 0), sizes.get("err", 0))
