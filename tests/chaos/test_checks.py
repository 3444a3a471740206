"""The chaos checks can fail: each is shown the evidence of a real run, with its own promise broken."""

import copy
import subprocess

import pytest

from pitasks.broker import keys
from tests.chaos.evidence import MARKER, keys_left, processes_left
from tests.chaos.run import Run


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with Run(tmp_path_factory.mktemp("chaos"), seed=1, total=40) as run:
        return run.play([Run.cut_link])


def broken(evidence):
    return [promise for promise, cases in evidence.findings().items() if cases]


def completed(evidence):
    return next(
        result for id, result in evidence.results.items() if result.ok and id in {run[1] for run in evidence.runs}
    )


def tried_again(evidence):
    return next(result for result in evidence.results.values() if result.attempts)


def first_map(evidence):
    return next(iter(evidence.items))


SPOILS = [
    ("no launch left unaccepted", lambda it: it.accepted.pop()),
    ("no accepted task without an outcome", lambda it: setattr(completed(it), "outcome", None)),
    ("no accepted task without an outcome", lambda it: it.results.update({completed(it).id: None})),
    ("no command run twice", lambda it: it.runs.append(it.runs[0])),
    ("no outcome that the task's own record contradicts", lambda it: it.ends.clear()),
    ("no outcome that the task's own record contradicts", lambda it: setattr(completed(it), "output", "another's\n")),
    ("no item run twice", lambda it: it.item_runs.append(it.item_runs[0])),
    ("no map whose counts or items are untrue", lambda it: it.item_runs.clear()),
    ("no map whose counts or items are untrue", lambda it: setattr(it.results[first_map(it)].items, "completed", 99)),
    ("no attempt run twice", lambda it: it.attempts.append(it.attempts[0])),
    ("no retry missing, extra or misreported", lambda it: it.attempts.append((tried_again(it).id, 4))),
    ("no retry missing, extra or misreported", lambda it: tried_again(it).attempts.pop()),
    ("no retry missing, extra or misreported", lambda it: setattr(tried_again(it), "output", "1\n")),
    ("no task or transfer harmed by a cut link", lambda it: it.crossings.append(it.crossings[1]._replace(seen=()))),
    ("no result placed twice", lambda it: it.placed.append(it.placed[0])),
    ("no result placed in the wrong session", lambda it: it.placed[0].update(session="another")),
    ("no result placed in the wrong session", lambda it: it.placed[0].update(incarnation="a later one")),
    ("no result missing from a session that lived on", lambda it: it.placed.pop()),
    ("no process left", lambda it: it.processes.append("sleep")),
    ("no key left without an expiry or an owner", lambda it: it.keys.append("key")),
]


def test_a_quiet_run_breaks_no_promise_and_each_break_is_caught_by_its_own_check(real):
    assert broken(real) == []
    assert {promise for promise, _ in SPOILS} == real.findings().keys()
    for promise, spoil in SPOILS:
        evidence = copy.deepcopy(real)
        spoil(evidence)
        assert broken(evidence) == [promise]


def test_a_process_of_the_run_is_found_and_no_other(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={MARKER: str(tmp_path)}) as left:
        left.stdin.write(b"\n")
        left.stdin.flush()
        left.stdout.readline()
        assert [process.pid for process in processes_left(tmp_path)] == [left.pid]
        assert processes_left(tmp_path / "another run") == []


def test_a_key_without_an_expiry_is_found(server):
    server.call("SET", keys.SEQUENCE, 1)
    server.call("SET", keys.TASK + "expiring", "", "EX", 600)
    server.call("SET", keys.TASK + "leaked", "")
    assert keys_left(server.broker) == [keys.TASK + "leaked"]
