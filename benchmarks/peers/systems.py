"""`launch(argv)` returns a handle, and `outputs(handles)` blocks for what each one printed."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import psutil

import pitasks
from tests.parts import BIN, until

ROOT = Path(__file__).parents[2]


class System:
    name = ""
    # A burst for the two that need a process per call would take minutes at full size.
    burst = 1000

    def __init__(self, url, slots):
        self.url, self.slots = url, slots
        self.folder = Path(tempfile.mkdtemp(prefix="pitasks-bench-"))
        self.env = {**os.environ, "PYTHONPATH": str(ROOT)}
        self._started = []

    @classmethod
    def is_installed(cls):
        return True

    def spawn(self, *command):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._started.append(subprocess.Popen(list(map(str, command)), env=self.env, **quiet))

    def call(self, *command, check=True):
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=check).stdout

    def roots(self):
        return [psutil.Process(started.pid) for started in self._started]

    def processes(self):
        return [process for root in self.roots() for process in (root, *root.children(recursive=True))]

    def outputs(self, handles):
        return [self.output(handle) for handle in handles]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        family = self.processes()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for started in self._started:
            started.wait()
        shutil.rmtree(self.folder)


class Pitasks(System):
    name = "pitasks"

    def start(self):
        self.spawn(BIN / "pitasks-worker", "--url", self.url, "--slots", self.slots)
        self.session = pitasks.Session(url=self.url)

    def launch(self, argv):
        return self.session.run(argv)

    def outputs(self, handles):
        return [result.output for result in self.session.wait(handles)]

    def __exit__(self, *exception):
        self.session.close()
        super().__exit__(*exception)


class Rq(System):
    name = "RQ"
    worker_class = "rq.worker.Worker"

    def start(self):
        from redis import Redis
        from rq import Queue, Worker

        self.queue = Queue(self.worker_class, connection=Redis.from_url(self.url))
        pool = ("worker-pool", "--quiet", "--num-workers", self.slots, "--worker-class", self.worker_class)
        self.spawn(BIN / "rq", *pool, "--url", self.url, self.queue.name)
        until(lambda: Worker.count(queue=self.queue) >= self.slots, "RQ's workers", timeout=300)

    def launch(self, argv):
        return self.queue.enqueue("benchmarks.peers.job.run", argv)

    def output(self, handle):
        return until(lambda: handle.latest_result(timeout=4), timeout=300).return_value

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.queue.connection.delete(f"rq:workers:{self.queue.name}")


class RqSimple(Rq):
    name = "RQ SimpleWorker"
    worker_class = "rq.worker.SimpleWorker"


class Library(System):
    module = ""

    @classmethod
    def is_installed(cls):
        return find_spec(cls.name.lower()) is not None

    def start(self):
        self.module = f"benchmarks.peers.{self.name.lower()}_app"
        self.env["BENCH_URL"] = os.environ["BENCH_URL"] = self.url
        self.job = __import__(self.module, fromlist=["run"]).run
        self.start_worker()


class Huey(Library):
    name = "Huey"

    def start_worker(self):
        self.spawn(BIN / "huey_consumer", f"{self.module}.huey", "-w", self.slots, "-k", "thread", "-q", "-n")

    def launch(self, argv):
        return self.job(argv)

    def output(self, handle):
        return handle.get(blocking=True)


class Dramatiq(Library):
    name = "Dramatiq"

    def start_worker(self):
        self.env["dramatiq_worker_timeout"] = "2"  # milliseconds between polls
        self.spawn(BIN / "dramatiq", self.module, "--processes", 1, "--threads", self.slots)

    def launch(self, argv):
        return self.job.send(argv)

    def output(self, handle):
        return handle.get_result(block=True, timeout=120_000)


class Celery(Library):
    name = "Celery"

    def start_worker(self):
        lean = ("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "error")
        self.spawn(BIN / "celery", "-A", self.module, "worker", "--pool", "threads", "-c", self.slots, *lean)

    def launch(self, argv):
        return self.job.delay(argv)

    def output(self, handle):
        return handle.get(timeout=120)


class Pueue(System):
    name = "pueue"
    burst = 100

    @classmethod
    def is_installed(cls):
        return bool(shutil.which("pueued"))

    def start(self):
        for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"):
            self.env[name] = str(self.folder)
        self.spawn("pueued")
        until(lambda: self.call("pueue", "parallel", str(self.slots), check=False), "pueue's daemon")

    def launch(self, argv):
        return self.call("pueue", "add", "--print-task-id", "--", shlex.join(argv)).strip()

    def wait(self, handles):
        """`pueue wait` looks only every 2 s, so asking for the status is quicker."""

        def have_ended():
            tasks = json.loads(self.call("pueue", "status", "--json"))["tasks"]
            return all("Done" in tasks[handle]["status"] for handle in handles)

        until(have_ended, timeout=300)

    def outputs(self, handles):
        self.wait(handles)
        logs = json.loads(self.call("pueue", "log", "--json", *handles))
        self.call("pueue", "clean")  # It writes out its whole list at each change.
        return [logs[handle]["output"].rstrip("\n") + "\n" for handle in handles]


class TaskSpooler(System):
    name = "task-spooler"
    burst = 500

    @classmethod
    def is_installed(cls):
        return bool(shutil.which("tsp"))

    def start(self):
        self.env |= {"TS_SOCKET": str(self.folder / "socket"), "TMPDIR": str(self.folder), "TS_SLOTS": str(self.slots)}
        self.call("tsp", "-l")

    def launch(self, argv):
        return self.call("tsp", *argv).strip()

    def output(self, handle):
        # Now and then it fails, if the job starts or ends at that moment.
        return until(lambda: self.call("tsp", "-c", handle, check=False))

    def processes(self):
        # Its server and runners detach. They are ours if they carry this run's socket.
        found = psutil.process_iter(["environ"])
        return [one for one in found if (one.info["environ"] or {}).get("TS_SOCKET") == self.env["TS_SOCKET"]]


def installed(names=()):
    """pitasks, and the named peers or all of them."""
    kinds = [Pitasks, Rq, RqSimple, Huey, Dramatiq, Celery, Pueue, TaskSpooler]
    return [kind for kind in kinds if kind.is_installed() and (not names or kind.name in ("pitasks", *names))]
