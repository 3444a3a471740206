"""Keeps a worker's disk within bounds: ended tasks' logs, the ids that it has run, and launchers' environments."""

import contextlib
import os
import time
from collections import defaultdict
from pathlib import Path

from pitasks.broker import fleet
from pitasks.broker.connection import Broker
from pitasks.machine.logfile import log_budget
from pitasks.records import limits
from pitasks.tasks import environment
from pitasks.workers.options import Options
from pitasks.workers.outbox import Outbox

_SWEEP_SECONDS = 600
_SWEEPS_PER_BUDGET = 32


class DiskKeeper:
    def __init__(self, broker: Broker, options: Options, outbox: Outbox) -> None:
        self._broker, self._options, self._outbox = broker, options, outbox
        self._logs = options.folder("logs")
        self._next_sweep = 0.0
        self._bytes_at_sweep = 0

    def tend(self) -> None:
        environment.trim(self._broker)
        written, budget = self._outbox.ended_log_bytes, log_budget(self._logs)
        if time.monotonic() < self._next_sweep and written - self._bytes_at_sweep < budget // _SWEEPS_PER_BUDGET:
            return
        trim_logs(self._broker, self._logs, budget)
        for path in (*self._options.folder("ran").iterdir(), *self._options.folder("stops").iterdir()):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - limits.RETENTION_SECONDS - 86400:
                    path.unlink()
        self._next_sweep, self._bytes_at_sweep = time.monotonic() + _SWEEP_SECONDS, written


def trim_logs(broker: Broker, folder: Path, budget: int) -> None:
    """Drops ended tasks' logs, oldest first, while they are over the budget or past retention."""
    running = {
        task_id for worker in fleet.list_workers(broker) for task_id in fleet.assigned_tasks(broker, worker.name)
    }
    files: dict[str, list[tuple[float, int, str]]] = defaultdict(list)
    for entry in os.scandir(folder):
        task_id = entry.name.partition(".")[0]
        with contextlib.suppress(FileNotFoundError):
            if task_id not in running:
                files[task_id].append((entry.stat().st_mtime, entry.stat().st_blocks * 512, entry.path))
    total = sum(size for segments in files.values() for _, size, _ in segments)
    for segments in sorted(files.values(), key=max):
        if total <= budget and max(segments)[0] > time.time() - limits.RETENTION_SECONDS:
            return
        for _, size, path in segments:
            Path(path).unlink(missing_ok=True)
            total -= size
