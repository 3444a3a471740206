"""What a chaos run leaves behind, and the checks on it.

Tasks and clients write their own lines to append-only files. Of the broker, only outcomes and keys are asked.
"""

import contextlib
import json
import os
from collections import Counter
from dataclasses import dataclass, field

import psutil

from pitasks.broker import keys, tasks
from pitasks.broker.requests import batches, command, each
from pitasks.tasks.items import in_order
from tests.parts import is_gone

MARKER = "CHAOS_RUN"
MAX_FAILS = 3
RETRIES = 2
# Each belongs to the broker as a whole, and has a bounded size.
SHARED_KEYS = {keys.FORMAT, keys.SEQUENCE, keys.ENDED_LOGS, keys.ENDED_LOG_BYTES, keys.RQ_QUEUES, keys.QUEUES}
SHARED_KEYS.add(keys.LANE_TURN)


def has_retries(number):
    return number % 7 == 3


def note(path, **fields):
    """One write, so a SIGKILL leaves the whole line or none of it."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, json.dumps(fields).encode() + b"\n")
    os.close(file)


def lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def notes(*paths):
    return [json.loads(line) for path in paths for line in lines(path)]


def processes_left(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARKER) == str(folder) and not is_gone(process.pid):
                found.append(process)
    return found


def keys_left(broker):
    """For when every session is closed and every worker has left, so that nothing can own a key."""
    names = [name.decode() for name in broker.call("KEYS", "*")]
    lives = [life for batch in batches(names) for life in broker.run(each(command(int, "TTL", name) for name in batch))]
    return [name for name, life in zip(names, lives, strict=True) if life == -1 and name not in SHARED_KEYS]


@dataclass
class Evidence:
    wanted: int
    # By clients: each launch that was accepted, each result put in a transcript, and each incarnation's start.
    accepted: list
    placed: list
    opened: list
    # By tasks, as (number, task id, session, incarnation) when they start and (number, exit code) when they end.
    runs: list
    ends: list
    results: dict
    # Each map's items' results, and the id that each item wrote when it started.
    items: dict
    item_runs: list
    # By tasks that have retries, as (task id, attempt) when each attempt starts.
    attempts: list
    # Those that were asked to stop. One that was failing just then ends so, and has no retry.
    stopped: set
    processes: list
    keys: list
    # The tasks that ran while their machine's link was cut.
    crossings: list = field(default_factory=list)

    @classmethod
    def gather(cls, folder, broker, wanted):
        written = notes(*sorted(folder.glob("client-*.jsonl")))
        accepted, placed, opened = (
            [one for one in written if one["what"] == it] for it in ("accepted", "placed", "opened")
        )
        ids = [one["task"] for one in accepted]
        details = dict(zip(ids, tasks.look(broker, ids), strict=True))
        results = {task: found and found.result for task, found in details.items()}
        stopped = {task for task, found in details.items() if found and found.state.stop}
        runs, ends = ([tuple(line.split()) for line in lines(folder / name)] for name in ("runs", "ends"))
        items = {task: list(in_order(broker, task)) for task, result in results.items() if result and result.item_count}
        item_runs = lines(folder / "item-runs")
        attempts = [(task, int(number)) for task, number in map(str.split, lines(folder / "attempts"))]
        return cls(wanted, accepted, placed, opened, runs, ends, results, items, item_runs, attempts, stopped, [], [])

    def findings(self):
        """For each promise, the cases that break it."""
        return {
            "no launch left unaccepted": sorted(set(range(self.wanted)) - {one["number"] for one in self.accepted}),
            "no accepted task without an outcome": [
                id for id, one in self.results.items() if not (one and one.outcome)
            ],
            "no command run twice": repeated(number for number, *_ in self.runs),
            "no outcome that the task's own record contradicts": self._untrue(),
            "no item run twice": repeated(self.item_runs),
            "no map whose counts or items are untrue": [
                (id, self.results[id].items, [(item.state, item.error) for item in items])
                for id, items in self.items.items()
                if not self._is_true_map(id)
            ],
            "no attempt run twice": repeated(self.attempts),
            "no retry missing, extra or misreported": [id for id in self.retried() if not self._is_true_retry(id)],
            "no task or transfer harmed by a cut link": [one for one in self.crossings if one.seen != one.wanted],
            "no result placed twice": repeated(one["task"] for one in self.placed),
            "no result placed in the wrong session": self._misplaced(),
            "no result missing from a session that lived on": self._unplaced(),
            "no process left": self.processes,
            "no key left without an expiry or an owner": self.keys,
        }

    def _untrue(self):
        ends, ran = dict(self.ends), {task for _, task, *_ in self.runs}
        placed_as = {one["task"]: one["state"] for one in self.placed}
        untrue = []
        for launch in self.accepted:
            task, number = launch["task"], str(launch["number"])
            if not (result := self.results[task]) or not result.outcome:
                continue
            is_true = placed_as.get(task, result.state) == result.state
            if result.state in ("completed", "failed") and task not in self.items and not has_retries(launch["number"]):
                is_true &= task in ran and (str(result.exit_code), result.output) == (ends.get(number), f"{number}\n")
                is_true &= result.ok == (result.exit_code == 0)
            if not is_true:
                untrue.append(task)
        return untrue

    def _is_true_map(self, id):
        result, items, ran = self.results[id], self.items[id], set(self.item_runs)
        if not (result and result.outcome):
            return True  # Another check names it.
        states = Counter(item.state for item in items)
        for number, item in enumerate(items, 1):
            wanted = (int(number % 4 == 0), f"{number}\n", True)
            if item.state in ("completed", "failed") and (item.exit_code, item.output, item.id in ran) != wanted:
                return False
        tally = result.items
        if states["queued"] or states["running"] or tally.completed != states["completed"]:
            return False
        is_cut_short = tally.failed >= MAX_FAILS
        # A worker whose guardian has just been killed cancels what it had claimed meanwhile.
        shut_down = sum(item.state == "cancelled" and "was shut down" in (item.error or "") for item in items)
        has_all = tally.failed == states["failed"] + states["lost"] + shut_down == tally.total - tally.completed
        is_judged_right = result.ok == (tally.completed == tally.total)
        return result.state == "cancelled" or (is_judged_right and (has_all or is_cut_short))

    def retried(self):
        """The tasks that were launched with retries."""
        return [one["task"] for one in self.accepted if has_retries(one["number"]) and one["task"] not in self.items]

    def _is_true_retry(self, id):
        if not ((result := self.results[id]) and result.outcome):
            return True  # Another check names it.
        ended = [(one.reason, one.exit_code) for one in result.attempts or ()]
        ended = ended or [(result.state, result.exit_code)] * bool(result.started_at)
        ran = {number for task, number in self.attempts if task == id}
        for number, (reason, code) in enumerate(ended, 1):
            if reason in ("completed", "failed") and (number not in ran or code != number * (reason == "failed")):
                return False
        if result.state in ("completed", "failed") and result.output != f"{len(ended)}\n":
            return False
        is_given_up_too_soon = result.outcome.kind == "failed" and len(ended) <= RETRIES and id not in self.stopped
        are_all_due = all(reason in ("failed", "lost") for reason, _ in ended[:-1])
        return are_all_due and not is_given_up_too_soon and max(ran, default=0) <= len(ended) <= RETRIES + 1

    def _misplaced(self):
        # A task that never started wrote nothing, so there its launcher's word stands.
        origin = {one["task"]: (one["session"], one["incarnation"]) for one in self.accepted}
        origin |= {task: (session, incarnation) for _, task, session, incarnation in self.runs}
        return [one["task"] for one in self.placed if origin.get(one["task"]) != (one["session"], one["incarnation"])]

    def _unplaced(self):
        last = {one["session"]: one["incarnation"] for one in self.opened}
        owed = {one["task"] for one in self.accepted if one["incarnation"] == last[one["session"]]}
        return sorted(owed - {one["task"] for one in self.placed})


def repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]
