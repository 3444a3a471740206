"""Reports a worker's gauges every few seconds, and at once when memory runs short or comes back."""

import time

from pitasks.broker.connection import Broker
from pitasks.workers.service import Service

_REPORT_SECONDS = 5


class GaugeWatch:
    def __init__(self, broker: Broker, service: Service) -> None:
        self._broker, self._gauges = broker, service.gauges
        self._said_short, self._due = False, 0.0

    def __call__(self) -> None:
        report, is_short = self._gauges.read(), self._gauges.is_short
        if (is_short != self._said_short or time.monotonic() >= self._due) and self._broker.attempt(report):
            self._said_short, self._due = is_short, time.monotonic() + _REPORT_SECONDS
