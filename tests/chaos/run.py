"""A chaos run: real clients, workers and Redis, and the faults that are dealt to them."""

import contextlib
import os
import random
import subprocess
import sys
import time
from collections import Counter

import psutil

from pitasks.broker import fleet, keys, sessions
from pitasks.records.errors import BrokerDown
from tests.chaos import cuts
from tests.chaos.client import CLIENTS
from tests.chaos.evidence import Evidence, keys_left, lines, processes_left
from tests.faults.helpers import ROOT, installed_server, machine
from tests.faults.proxy import Proxy
from tests.parts import BIN, Server

WORKERS = 3
LEASE = 3
TASKS_PER_FAULT = 100
# The share of requests whose reply is lost, all the time and during a burst.
_LOSS, _BURST_LOSS = 0.005, 0.1
_STALL_SECONDS = 60


class Stalled(Exception):
    pass


class Member:
    """A process that is started again whenever it is found dead."""

    def __init__(self, name, command, environment, folder):
        self.name, self._command, self._environment = name, command, environment
        self.log = folder / f"{name}.log"
        self.is_held_down = self.was_killed = False
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.was_killed = False

    def kill(self):
        self.was_killed = True
        self.process.kill()
        self.process.wait()


class Run:
    def __init__(self, folder, seed, total):
        self.folder, self.seed, self.total = folder, seed, total
        self.dealt, self.stalls = Counter(), []
        self._faults = random.Random(f"{seed} faults")
        self._network = random.Random(f"{seed} network")
        self._loss = _LOSS
        self._loops, self._crossings = set(), []

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            settings = ("--appendonly", "yes", "--appendfsync", "always")  # As in compose.yaml.
            self.server = cleanup.enter_context(Server(*settings, program=installed_server()))
            self.proxy = cleanup.enter_context(Proxy(self.server))
            self.proxy.loses_reply = lambda request: self._network.random() < self._loss
            self.workers, self.clients = [], []
            cleanup.callback(self._kill_everything)
            self._allow(0)
            (self.folder / "runs").touch()
            for index in range(WORKERS):
                command = [BIN / "pitasks-worker", "--lease", str(LEASE), "--slots", "12"]
                self.workers.append(self._member(f"worker-{index}", command))
            for index in range(CLIENTS):
                arguments = map(str, (self.folder, index, self.seed, self.total))
                self.clients.append(
                    self._member(f"client-{index}", [sys.executable, "-m", "tests.chaos.client", *arguments])
                )
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _member(self, name, command):
        return Member(name, command, self._environment(name), self.folder)

    def _environment(self, name):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PITASKS_")}
        return environment | {"PITASKS_URL": self.proxy.url, "PITASKS_FLEET_KEY": "chaos", **machine(name, self.folder)}

    def _kill_everything(self):
        for member in (*self.clients, *self.workers):
            if member.process.poll() is None:
                self._loops.update(psutil.Process(member.process.pid).children())
            member.kill()
        for process in (*self._loops, *processes_left(self.folder)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    # The course of a run.

    def play(self, faults):
        """Deals the faults evenly over the tasks, each kind once before any comes again."""
        count, deck = max(len(faults), self.total // TASKS_PER_FAULT) if faults else 0, []
        step = self.total / (count + 1)
        with contextlib.suppress(Stalled):  # The checks will name what is missing.
            for turn in range(1, count + 1):
                self._allow(min(self.total, int((turn + 0.5) * step)))
                self._until(lambda turn=turn: self._progress() >= int(turn * step))
                deck = deck or self._faults.sample(faults, len(faults))
                fault = deck.pop()
                fault(self, random.Random(self._faults.random()))
                self.dealt[fault.__doc__] += 1
            self._allow(self.total)
            self._until(lambda: all(client.process.poll() == 0 for client in self.clients))
            self._until(lambda: not fleet.unfinished_count(self.server.broker))
        return self._gather()

    def _gather(self):
        self._loss, broker = 0, self.server.broker
        evidence = Evidence.gather(self.folder, broker, self.total)
        evidence.crossings = self._crossings
        # A worker that has just come back needs a moment to clear up after its forerunner.
        with contextlib.suppress(Stalled):
            self._until(lambda: len(self._enrolled()) == WORKERS and not processes_left(self.folder), patience=15)
        evidence.processes = [f"{process.name()} (pid {process.pid})" for process in processes_left(self.folder)]
        for client in self.clients:
            client.is_held_down = True
            client.kill()
        for session in sessions.list_sessions(broker):
            sessions.close_session(broker, session.id, force=True)
        with contextlib.suppress(Stalled):
            self._until(lambda: len(fleet.list_workers(broker)) == WORKERS, patience=15)
            for worker in self.workers:
                worker.is_held_down = True
                worker.process.terminate()
            self._until(lambda: all(worker.process.poll() is not None for worker in self.workers), patience=15)
        evidence.keys = keys_left(broker)
        return evidence

    def _allow(self, count):
        """Clients launch no further, so that they can't outrun the faults."""
        (self.folder / "allowed.draft").write_text(str(count))
        (self.folder / "allowed.draft").replace(self.folder / "allowed")

    def _progress(self):
        """Launches, near enough: a map's items have numbers too."""
        launches = int(self.server.call("GET", keys.SEQUENCE) or 0)
        return launches - len(lines(self.folder / "item-runs")) - len(self._crossings)

    def _until(self, condition, patience=_STALL_SECONDS):
        """Keeps everyone running meanwhile. Patience runs out only while no task starts."""
        deadline, seen = 0, None
        while not condition():
            self._revive()
            time.sleep(0.03)
            if seen != (seen := (self.folder / "runs").stat().st_size):
                deadline = time.monotonic() + patience
            if time.monotonic() > deadline:
                self.stalls.append(f"line {condition.__code__.co_firstlineno} of run.py")
                raise Stalled

    def _pass(self, seconds):
        end = time.monotonic() + seconds
        self._until(lambda: time.monotonic() > end)

    def _revive(self):
        for member in (*self.workers, *self.clients):
            code = member.process.poll()
            if code is None or member.is_held_down or (code == 0 and member in self.clients):
                continue
            # A worker that starts during an outage exits with 125, and its service manager tries again.
            if not member.was_killed and (code != 125 or member in self.clients):
                raise RuntimeError(f"{member.name} exited by itself with {code}:\n{member.log.read_text()[-3000:]}")
            member.start()

    def _enrolled(self):
        """For each worker that is at work: its member, its loop and its record."""
        found = []
        with contextlib.suppress(BrokerDown):
            for info in fleet.list_workers(self.server.broker):
                member = next(worker for worker in self.workers if worker.name == info.host)
                with contextlib.suppress(psutil.NoSuchProcess):
                    loop = psutil.Process(info.pid)
                    if not member.was_killed and loop.ppid() == member.process.pid:
                        found.append((member, loop, info))
        return found

    def _pick_worker(self, chance):
        """One that is running tasks, if any is."""
        found = []
        self._until(lambda: found.extend(self._enrolled()) or found)
        member, loop, info = chance.choice([one for one in found if one[2].running] or found)
        self._loops.add(loop)
        return member, loop, info

    # The faults. Each one's docstring is its name in the report.

    def kill_loop(self, chance):
        """a worker's loop killed"""
        member, loop, _ = self._pick_worker(chance)
        member.was_killed = True
        loop.kill()

    def kill_guardian(self, chance):
        """a worker's guardian killed"""
        self._pick_worker(chance)[0].kill()

    def kill_machine(self, chance):
        """both of a worker's processes killed"""
        member, loop, info = self._pick_worker(chance)
        loop.suspend()
        member.kill()
        loop.kill()
        member.is_held_down = True
        if chance.random() < 0.5:
            self._until_given_up(info)
        member.is_held_down = False

    def freeze_worker(self, chance):
        """a worker frozen past its lease"""
        _, loop, info = self._pick_worker(chance)
        loop.suspend()
        try:
            self._until_given_up(info)
        finally:
            loop.resume()

    def _until_given_up(self, info):
        self._loss = 0  # A watcher that loses a reply starts its count again.
        self._until(lambda: info.name not in [worker.name for worker in fleet.list_workers(self.server.broker)])
        self._loss = _LOSS

    def kill_client(self, chance):
        """a client killed"""
        chance.choice(self.clients[:-1]).kill()

    def kill_owner(self, chance):
        """a session's owner killed"""
        self.clients[-1].kill()

    def kill_redis(self, chance):
        """Redis killed"""
        self.server.kill()
        self._pass(chance.choice([0, 0.3, 1, LEASE + 1]))
        self.server.start()

    def lose_replies(self, chance):
        """a burst of lost replies"""
        self._loss, enough = _BURST_LOSS, self.proxy.replies_lost + 15
        self._until(lambda: self.proxy.replies_lost >= enough)
        self._loss = _LOSS

    def cut_link(self, chance):
        """a machine's link cut, during a long task, a short one and a transfer"""
        self._loss = 0  # A watcher that loses a reply starts its count again.
        self._crossings += cuts.cut_link(self.server, self.folder, self._environment, LEASE, chance, self._until)
        self._loss = _LOSS


FAULTS = [
    Run.kill_loop,
    Run.kill_guardian,
    Run.kill_machine,
    Run.freeze_worker,
    Run.kill_client,
    Run.kill_owner,
    Run.kill_redis,
    Run.lose_replies,
    Run.cut_link,
]
