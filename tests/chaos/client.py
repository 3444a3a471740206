"""One agent of a chaos run. It may be killed at any line, and its next start carries on from its own notes."""

import contextlib
import json
import os
import random
import shlex
import sys
import time
from pathlib import Path

import pitasks
from pitasks.broker import tasks
from pitasks.records.errors import BrokerDown
from tests.chaos.evidence import MARKER, MAX_FAILS, RETRIES, has_retries, note, notes

CLIENTS = 4
_AT_ONCE = 12
# Its turn among the clients goes round.
_MAP_EVERY = 17
_BEHAVIOURS = {
    "": 70,
    "sleep 0.05": 14,
    "sleep 0.4": 5,
    "sleep 3": 1,
    "setsid sleep 600 &": 4,
    "sleep 600 & setsid sleep 600 & wait": 6,
}


class Client:
    """The last client is its session's owner, so its death ends an incarnation. The others' sessions outlive them."""

    def __init__(self, folder, index, seed, total):
        self._folder, self._seed, self._path = folder, seed, folder / f"client-{index}.jsonl"
        owner = {} if index == CLIENTS - 1 else {"owner_pid": os.getppid(), "keep": True}
        self._session = persist(lambda: pitasks.Session(f"chaos-{index}", **owner))
        self._me = {"session": self._session.id, "incarnation": self._session.incarnation}
        self._note("opened")
        past = notes(self._path)

        def noted(what, field):
            return {one[field] for one in past if one["what"] == what}

        accepted = noted("accepted", "number")
        self._to_launch = [number for number in range(index, total, CLIENTS) if number not in accepted][::-1]
        # A launch whose reply never came may belong to an earlier incarnation, and `key` will find it there.
        self._tried = {one["number"]: one["incarnation"] for one in past if one["what"] == "trying"}
        mine = [one for one in past if one["what"] == "accepted" and one["incarnation"] == self._me["incarnation"]]
        self._owed = {one["task"] for one in mine} - noted("acknowledged", "task")
        # Placed, but the kill may have come before the ACK. Only these may be handed out again, under the same id.
        self._in_doubt = noted("placed", "task") - noted("acknowledged", "task")
        self._random = random.Random(f"{seed} {index} {len(noted('opened', 'pid'))}")

    def _note(self, what, **fields):
        note(self._path, **{"what": what, "pid": os.getpid(), **self._me, **fields})

    def run(self):
        with self._session.mailbox.reader() as reader:
            while self._to_launch or self._owed:
                self._launch_some()
                if self._owed - self._in_doubt and self._random.random() < 0.3:
                    self._wait_for(self._random.choice(sorted(self._owed - self._in_doubt)))
                for message in reader.claim(0.1):
                    self._place(message.task_id, message.result, message.ack)
                self._settle_doubts()

    def _launch_some(self):
        allowed = int((self._folder / "allowed").read_text())
        while self._to_launch and self._to_launch[-1] < allowed and len(self._owed) < _AT_ONCE:
            self._launch(self._to_launch.pop())

    def _launch(self, number):
        command, options = task_for(self._folder, self._seed, number)
        self._note("trying", number=number)
        launch = self._session.map if "shards" in options else self._session.run
        task = persist(lambda: launch(command, key=str(number), **options))
        incarnation = self._me["incarnation"]
        if number in self._tried:
            incarnation = persist(task.details).state.incarnation
        self._note("accepted", number=number, task=task.id, incarnation=incarnation)
        if incarnation == self._me["incarnation"]:
            self._owed.add(task.id)
        if "timeout" in options and number % 3 == 0:
            time.sleep(0.02)
            persist(task.kill)

    def _wait_for(self, task_id):
        with contextlib.suppress(TimeoutError, BrokerDown), self._session.waiting([task_id]) as waiting:
            for result in waiting.results(0.05):
                self._place(result.id, result, lambda result=result: waiting.close([result]))

    def _place(self, task_id, result, acknowledge):
        if task_id not in self._in_doubt:
            self._note("placed", task=task_id, state=result and result.state)
        persist(acknowledge)
        self._acknowledged(task_id)

    def _acknowledged(self, task_id):
        self._note("acknowledged", task=task_id)
        self._in_doubt.discard(task_id)
        self._owed.discard(task_id)

    def _settle_doubts(self):
        ids = sorted(self._in_doubt & self._owed)
        for task_id, found in zip(ids, persist(lambda: tasks.look(self._session.broker, ids)), strict=True):
            if found.result.status == "terminal":
                self._acknowledged(task_id)


def task_for(folder, seed, number):
    """The command and options of a task. They depend on the seed alone."""
    chance = random.Random(f"{seed} task {number}")
    if number % _MAP_EVERY == _MAP_EVERY - 1:
        return _map_for(folder, chance)
    if has_retries(number):
        return _flaky_for(folder, chance)
    [behaviour] = chance.choices(list(_BEHAVIOURS), list(_BEHAVIOURS.values()))
    # Some of the owner's tasks outlive its death, and their results must stay out of its next incarnation.
    is_detached = number % (10 * CLIENTS) == CLIENTS - 1
    behaviour = "sleep 2" if is_detached else behaviour
    code = chance.choice([0, 0, 0, 1, 7])
    command = f"""cd {shlex.quote(str(folder))}
        echo {number} $PITASKS_TASK $PITASKS_SESSION $PITASKS_INCARNATION >> runs
        {behaviour}
        echo {number}; echo {number} {code} >> ends; exit {code}"""
    limit = {"timeout": 0.3} if behaviour.endswith("wait") else {}
    return command, {"on": "default", "cwd": "/", "detach": is_detached, "env": {MARKER: str(folder)}, **limit}


def _map_for(folder, chance):
    """Every fourth item fails."""
    command = f"""cd {shlex.quote(str(folder))}
        echo $PITASKS_TASK >> item-runs
        sleep {chance.choice([0, 0.05, 0.3])}
        echo {{}}; exit $(({{}} % 4 == 0))"""
    choices = {"shards": [3, 8, 20], "jobs": [None, 2, 5], "max_fails": [None, MAX_FAILS]}
    pace = {name: chance.choice(values) for name, values in choices.items()}
    return command, {"on": "default", "cwd": "/", "env": {MARKER: str(folder)}, **pace}


def _flaky_for(folder, chance):
    """Each attempt needs its --env value, and says which it is. The first few fail, with that number as their code."""
    command = f"""cd "${MARKER}"
        echo $PITASKS_TASK $PITASKS_ATTEMPT >> attempts
        sleep {chance.choice([0, 0.05, 0.4])}
        echo $PITASKS_ATTEMPT; [ $PITASKS_ATTEMPT -gt {chance.choice([0, 0, 1, 1, 2, 3])} ] || exit $PITASKS_ATTEMPT"""
    place = {"priority": chance.choice(["high", None, "low"]), "needs": chance.choice([None, "cpu=1", "mem=64M"])}
    return command, {"on": "default", "cwd": "/", "env": {MARKER: str(folder)}, "retries": RETRIES, **place}


def persist(step):
    """Each step that is passed here is safe to repeat."""
    while True:
        with contextlib.suppress(BrokerDown):
            return step()
        time.sleep(0.05)


if __name__ == "__main__":
    Client(Path(sys.argv[1]), *map(json.loads, sys.argv[2:])).run()
