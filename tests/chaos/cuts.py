"""Cuts a machine's link in the middle of a long task, a short one and a transfer."""

import hashlib
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pitasks
from pitasks.broker import fleet
from tests.faults.helpers import Job
from tests.faults.proxy import Proxy
from tests.parts import BIN, Worker, until
from tests.silent_worker import with_short_lease

HOST = "cut-off"
# Its half is well past what goes through Redis's keys.
_TRANSFER_BYTES = 4 * 2**20
_PATIENCE_SECONDS = 60


class Crossing(NamedTuple):
    """What one task should have come to, and what it did."""

    what: str
    wanted: tuple
    seen: tuple


def cut_link(server, folder, environment, lease, chance, pass_time):
    """`environment(name)` gives a machine's variables, and `pass_time(condition)` keeps the rest of the run going."""
    variables = environment(HOST) | with_short_lease(folder, lease)
    with (
        Proxy(server, tcp=True) as link,
        Worker(link.url, HOST, env=variables | {"PITASKS_URL": link.url}, broker=server.broker) as worker,
        pitasks.Session(url=server.url) as session,
    ):
        long, short = jobs = Job(folder), Job(folder)
        transfer = _Transfer(folder, environment("sender") | {"PITASKS_URL": server.url}, chance)
        try:
            for job in jobs:
                job.launch(session, on=HOST, cwd="/")
            transfer.send_half()
            link.cut()
            transfer.send_the_rest()
            short.release(3)
            if chance.random() < 0.75:
                pass_time(lambda: long.task.result().state != "running")
                mended_at = time.monotonic() + chance.choice([0, lease])
                pass_time(lambda: time.monotonic() > mended_at)
            link.heal()
            pass_time(lambda: short.task.done() and long.task.result().state != "unreachable")
            if long.is_running:
                long.release(7)
            pass_time(long.task.done)
            crossings = [transfer.crossing(), *_crossings(session, {"long": (long, 7), "short": (short, 3)})]
        finally:
            for part in (transfer, *jobs):
                part.close()
        worker.process.terminate()
        pass_time(lambda: worker.name not in [one.name for one in fleet.list_workers(server.broker)])
    return crossings


def _crossings(session, jobs):
    results = []
    for message in session.messages(0.2):
        message.ack()
        results += filter(None, [message.result])
    for what, (job, code) in jobs.items():
        seen = [(one.state, one.exit_code, one.output) for one in results if one.id == job.task.id]
        yield Crossing(what, (1, ("failed", code, "started\nended\n")), (job.runs, *seen))


class _Transfer:
    """In through stdin, and out through stdout."""

    def __init__(self, folder, variables, chance):
        self._data, self._output = chance.randbytes(_TRANSFER_BYTES), folder / "transferred"
        self._feeder = ThreadPoolExecutor(1)
        command = [BIN / "pitasks", "run", "--wait", "--stdin", "--on", HOST, "--cwd", "/", "cat"]
        with self._output.open("wb") as output, (folder / "sender.log").open("ab") as log:
            self._process = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=output, stderr=log)

    def send_half(self):
        self._process.stdin.write(self._data[: _TRANSFER_BYTES // 2])
        until(lambda: self._output.stat().st_size > _TRANSFER_BYTES // 4, "the transfer", _PATIENCE_SECONDS)

    def send_the_rest(self):
        self._sent = self._feeder.submit(self._process.communicate, self._data[_TRANSFER_BYTES // 2 :])

    def crossing(self):
        self._sent.result(_PATIENCE_SECONDS)
        wanted, seen = (hashlib.sha256(data).hexdigest()[:16] for data in (self._data, self._output.read_bytes()))
        return Crossing("transfer", (0, wanted), (self._process.returncode, seen))

    def close(self):
        self._process.kill()
        self._process.wait()
        self._feeder.shutdown()
