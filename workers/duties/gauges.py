"""Tells the broker of this machine's load and free memory. While it is nearly out, the worker is given no task."""

import os
import time

from pitasks.broker import fleet
from pitasks.broker.connection import Broker
from pitasks.machine.resources import free_memory, total_memory
from pitasks.records import limits
from pitasks.records.resources import format_memory
from pitasks.workers.service import Service
from pitasks.workers.worker_log import log

_REPORT_SECONDS = 5
_MOST_KEPT_FREE = 512 * limits.MIB


class GaugeWatch:
    def __init__(self, broker: Broker, service: Service) -> None:
        self._broker, self._service = broker, service
        given = service.options.keep_free
        self._least = min(total_memory() // 20, _MOST_KEPT_FREE) if given is None else given
        self._is_short, self._enrolment, self._due = False, "", 0.0

    def __call__(self) -> None:
        free, enrolment = free_memory(), self._service.contact.token
        is_short = free < self._least
        if (is_short, enrolment) == (self._is_short, self._enrolment) and time.monotonic() < self._due:
            return
        report = fleet.report_gauges(worker=self._service.plan.name, load=os.getloadavg()[0], free=free, short=is_short)
        if not self._broker.attempt(report):
            return
        if is_short != self._is_short:
            log.warning(
                "%s of memory is free, so it starts %s", format_memory(free), "no task" if is_short else "tasks again"
            )
        self._is_short, self._enrolment, self._due = is_short, enrolment, time.monotonic() + _REPORT_SECONDS
