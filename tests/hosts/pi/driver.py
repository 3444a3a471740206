"""A real pi in RPC mode, with pitasks installed as a user would install it."""

import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil

from pitasks.hosts.pi import extension_source
from tests.parts import is_gone, until

LEVERS = Path(__file__).with_name("levers.js")


def install(programs):
    """Returns the variables that point pi at the test's broker."""
    (programs.pi_dir / "extensions").mkdir(exist_ok=True)
    (programs.pi_dir / "extensions" / "pitasks.js").write_text(extension_source())
    (programs.pi_dir / "extensions" / "zz-levers.js").write_text(LEVERS.read_text())  # loads after ours
    return {name: value for name, value in os.environ.items() if name.startswith("PITASKS_")}


class Pi:
    def __init__(self, programs, *arguments, env=None):
        self.events = []
        self._ids = itertools.count()
        self._replies = {}
        self._changed = threading.Condition()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        env = install(programs) | (env or {})
        self.process = programs.popen("pi", "--mode", "rpc", *arguments, env=env, stderr=self._errors)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.session_id()

    def _read(self):
        for line in self.process.stdout:
            event = {"readAt": time.time(), **json.loads(line)}
            with self._changed:
                if event["type"] == "response":
                    self._replies[event.get("id")] = event
                else:
                    self.events.append(event)
                self._changed.notify_all()

    def write(self, **command):
        self.process.stdin.write(json.dumps(command).encode() + b"\n")
        self.process.stdin.flush()

    def attempt(self, type, **fields):
        id = str(next(self._ids))
        self.write(id=id, type=type, **fields)
        return self.wait(lambda: self._replies.get(id), f"pi's reply to {type}")

    def send(self, type, **fields):
        reply = self.attempt(type, **fields)
        assert reply["success"], reply
        return reply.get("data")

    def wait(self, condition, what, timeout=30):
        with self._changed:
            found = self._changed.wait_for(condition, timeout)
        assert found, f"timed out waiting for {what}; pi said {self.notices}"
        return found

    def of_type(self, type, **fields):
        return [one for one in self.events if one["type"] == type and fields.items() <= one.items()]

    def prompt(self, text):
        return self.send("prompt", message=text, streamingBehavior="steer")

    def run(self, text):
        """Prompts, and waits for the run to settle."""
        runs = len(self.of_type("agent_settled"))
        self.prompt(text)
        self.settled(runs + 1)

    def command(self, text):
        """Runs a slash command, and returns what it showed."""
        before = len(self.notices)
        self.prompt(text)
        return "\n".join(self.notices[before:])

    def settled(self, runs):
        self.wait(lambda: len(self.of_type("agent_settled")) >= runs, f"{runs} runs to settle")

    def dialog(self):
        return self.wait(lambda: self.of_type("extension_ui_request", method="confirm"), "a question")[-1]

    def answer(self, confirmed=True):
        self.write(type="extension_ui_response", id=self.dialog()["id"], confirmed=confirmed)

    def escape(self):
        """What the Esc key does."""
        self.send("clear_queue")
        self.send("abort")

    def session_id(self):
        return self.send("get_state")["sessionId"]

    def entries(self):
        """Those of all branches."""
        return self.send("get_entries")["entries"]

    def results(self):
        """The task id of each result message, on any branch."""
        kinds = ("background-task-notification", "subagent_result")
        return [entry["details"]["taskId"] for entry in self.entries() if entry.get("customType") in kinds]

    @property
    def notices(self):
        return [event["message"] for event in self.of_type("extension_ui_request", method="notify")]

    @property
    def status(self):
        shown = self.of_type("extension_ui_request", method="setStatus", statusKey="pitasks")
        return shown[-1].get("statusText") if shown else None

    def shows(self, status):
        self.wait(lambda: self.status == status, f"the status {status!r}")

    def bridges(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found += [child] * ("pitasks.hosts.pi" in child.cmdline())
        return found

    def kill_bridge(self):
        bridge = until(self.bridges, "a bridge")[-1]
        with contextlib.suppress(psutil.NoSuchProcess):
            bridge.kill()
        until(lambda: is_gone(bridge.pid))

    def close(self):
        if self._errors.closed:
            return
        bridges = self.bridges() if self.process.poll() is None else []
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
        finally:
            self._reader.join()
            self.process.stdout.close()
            self._errors.seek(0)
            print(self._errors.read().decode(errors="replace"), end="")
            self._errors.close()
        until(lambda: all(is_gone(bridge.pid) for bridge in bridges), "the bridge to end with pi")
        assert not self.of_type("extension_error")
