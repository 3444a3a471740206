"""A machine's load and free memory, as its worker reports them. While memory is nearly out, it is given no task."""

import os

from pitasks.broker import fleet
from pitasks.broker.requests import Request
from pitasks.machine.resources import free_memory, total_memory
from pitasks.records import limits
from pitasks.records.resources import format_memory
from pitasks.workers.worker_log import log

_MOST_KEPT_FREE = 512 * limits.MIB


class Gauges:
    def __init__(self, worker: str, keep_free: int | None) -> None:
        self._worker = worker
        self._least = min(total_memory() // 20, _MOST_KEPT_FREE) if keep_free is None else keep_free
        self.is_short = False

    def read(self) -> Request[bool]:
        """Returns the report to send."""
        free = free_memory()
        was_short, self.is_short = self.is_short, free < self._least
        if self.is_short != was_short:
            starts = "no task" if self.is_short else "tasks again"
            log.warning("%s of memory is free, so it starts %s", format_memory(free), starts)
        return fleet.report_gauges(worker=self._worker, load=os.getloadavg()[0], free=free, short=self.is_short)
