"""300 results under a seeded mix of everything that upsets delivery."""

import os
import random
import re
import time
from collections import Counter

import pytest

from tests.hosts.pi.steps import view
from tests.hosts.script import Call, Shell
from tests.parts import until

pytestmark = pytest.mark.hosts

RESULTS = 300
SEED = int(os.environ.get("SEED", 1))


class Mix:
    def __init__(self, pi, model):
        self.pi, self.session = pi, view(pi)
        self.random, self.model_random = random.Random(SEED), random.Random(-SEED)
        self.upsets = Counter()
        self.launched = 0
        model.otherwise = self.answer

    def answer(self, request):
        time.sleep(self.model_random.uniform(0, 0.03))  # so that upsets and results fall inside model calls
        launch = Call("bg_run", {"command": "true", "notify": False})
        return self.model_random.choice(["ok", "ok", "ok", Shell("sleep 0.02"), launch, Call("bg_wait", {"any": True})])

    def launch(self):
        for _ in range(min(self.random.randint(1, 4), RESULTS - self.launched)):
            command = f"sleep {self.random.uniform(0, 0.3):.2f}; echo fruit-$((1000 + {self.launched}))"
            intent = self.random.choice(["steer", "steer", "followUp", "nextTurn"])
            self.session.run(command, tool_call_id="call", intent=intent)
            self.launched += 1

    def navigate(self):
        entries = [entry for entry in self.pi.entries() if entry["type"] == "message"]
        answers = [entry["id"] for entry in entries if entry["message"].get("stopReason") == "stop"]
        if answers:
            self.pi.escape()
            # An entry whose bridge died before the ACK is rightly sent again if its branch is left.
            until(lambda: all(message.state != "submitted" for message in self.session.mailbox.entries()))
            self.pi.prompt(f"/do-tree {self.random.choice(answers[-3:])}")

    def reload(self):
        self.pi.escape()
        self.pi.prompt("/do-reload")

    def upset(self):
        pi = self.pi
        ways = {
            "prompt": (6, lambda: pi.prompt("go on")),
            "escape": (2, pi.escape),
            "abort": (2, lambda: pi.send("abort")),
            "clear_queue": (2, lambda: pi.send("clear_queue")),
            "erase": (2, lambda: pi.prompt("/do-toggle erase")),
            "compaction": (1, lambda: pi.attempt("compact")),
            "tree": (1, self.navigate),
            "reload": (1, self.reload),
            "killed bridge": (1, pi.kill_bridge),
        }
        [name] = self.random.choices(list(ways), [weight for weight, _ in ways.values()])
        ways[name][1]()
        self.upsets[name] += 1
        return set(ways)

    def owed(self):
        return [task for task in self.session.tasks() if task.delivers and task.status != "terminal"]


def fruit_in(entry):
    message = entry.get("message", entry)
    is_delivery = entry["type"] == "custom_message" or message.get("role") == "toolResult"
    return re.findall(r"fruit-1(\d{3})\b", str(message["content"])) if is_delivery else []


@pytest.mark.timeout(600)
def test_300_results_land_once_each_under_a_random_mix_of_upsets(programs, worker, start_pi, model):
    programs.set_pi(compaction={"keepRecentTokens": 200})
    pi = start_pi()
    pi.command("/tasks")  # by its answer, the session is open
    mix = Mix(pi, model)
    while mix.launched < RESULTS:
        mix.launch()
        for _ in range(2):
            time.sleep(mix.random.uniform(0, 0.08))
            ways = mix.upset()
    model.otherwise = "ok"
    pi.escape()
    until(lambda: all(task.outcome for task in mix.owed()))
    until(lambda: pi.run("what is left?") or not mix.owed(), "the last results to go in with a prompt")

    entries = pi.entries()
    assert Counter(int(number) for entry in entries for number in fruit_in(entry)) == Counter(range(RESULTS))
    assert list(mix.session.mailbox.entries()) == []
    assert set(mix.upsets) == ways
    assert any(entry["type"] == "compaction" for entry in entries)
