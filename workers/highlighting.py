"""Reads a long log once more at its task's end, for the lines that its result shows."""

from collections.abc import Iterator

from pitasks.machine.logfile import LogWriter
from pitasks.records.highlights import highlights
from pitasks.records.results import Ending
from pitasks.tasks.logs import Chunk, as_text
from pitasks.workers.task_log import TaskLog


def add_highlights(ending: Ending, log: TaskLog, *, has_failed: bool) -> None:
    """This can take seconds. Nothing may write to the log, or spill it, meanwhile."""
    chosen = highlights(as_text(_chunks(log.writers["out"])), log.size("out"), has_failed=has_failed)
    if isinstance(chosen, str):
        ending.output, ending.dropped_bytes = chosen, 0
    else:
        ending.highlights = [(log.lines_aside + number, text) for number, text in chosen]


def _chunks(log: LogWriter) -> Iterator[Chunk]:
    end = 0
    for offset, data in log.read(0, log.size):
        yield Chunk("out", data, offset - end)
        end = offset + len(data)
