"""Machines as network namespaces, each wired to a hub. They live in a user namespace, so they need no privileges."""

import json
import os
import subprocess
import sys

from tests.faults.helpers import machine

HUB_ADDRESS = "10.77.0.1"
_AGENT = """
import json, sys, pitasks
with pitasks.Session(sys.argv[1], name=sys.argv[1]) as session:
    def hear(seconds=30):
        for message in session.messages(seconds):
            message.ack()
            return {"type": message.type, "task": message.task_id, "text": message.text}
    for line in sys.stdin:
        try:
            answer = eval(line)
        except pitasks.PitasksError as error:
            answer = type(error).__name__
        print(json.dumps(answer), flush=True)
"""


class Namespace:
    """It lasts as long as its holder's stdin, so it can't outlive the test."""

    def __init__(self, *how):
        self._holder = subprocess.Popen(
            [*how, "sh", "-c", "ip link set lo up && echo up && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.pid = self._holder.pid
        self.prefix = ["nsenter", "--target", str(self.pid), "--user", "--net", "--preserve-credentials"]

    def ip(self, *lines):
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)

    def close(self):
        self._holder.communicate()


class Network:
    def __init__(self, home, cleanup):
        self._home, self._cleanup, self._count = home, cleanup, 0
        self.hub = Namespace("unshare", "--map-root-user", "--net")
        cleanup.callback(self.hub.close)
        self.hub.ip(f"address add {HUB_ADDRESS}/32 dev lo")

    def add(self, name):
        node = Namespace(*self.hub.prefix, "unshare", "--net")
        self._cleanup.callback(node.close)
        self._count += 1
        subnet, node.name, node.env = f"10.77.{self._count}", name, machine(name, self._home)
        self.hub.ip(
            f"link add name {name} type veth peer name eth0 netns {node.pid}",
            f"address add {subnet}.1/24 dev {name}",
            f"link set dev {name} up",
        )
        node.ip(f"address add {subnet}.2/24 dev eth0", "link set eth0 up", f"route add default via {subnet}.1")
        return node

    def unplug(self, *nodes):
        """No packet passes, and neither end is told."""
        self.hub.ip(*(f"link set dev {node.name} down" for node in nodes))

    def plug_in(self, *nodes):
        self.hub.ip(*(f"link set dev {node.name} up" for node in nodes))


class Agent:
    """A process that owns a session on one of the machines. Call it with Python that uses `session` or `hear`."""

    def __init__(self, node, url):
        self.node = node
        self.process = subprocess.Popen(
            [*node.prefix, sys.executable, "-c", _AGENT, node.name],
            env={**os.environ, **node.env, "PITASKS_URL": url},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def begin(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def __call__(self, expression):
        self.begin(expression)
        return self.answer()

    def launch(self, job, on):
        task_id = self(f"session.run({job.command!r}, on={on!r}).id")
        job.await_start()
        return task_id

    def close(self):
        self.process.kill()
        self.process.communicate()
