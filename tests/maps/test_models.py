"""A model's maps and reruns, under its host's rules."""

import os
import re

import pytest

from pitasks.hosts.tools.calls import Call, NeedsConfirmation
from pitasks.hosts.tools.table import call_tool
from tests.hosts.test_permission import Rules
from tests.sandbox.parts import only


@pytest.fixture
def use(session):
    def call(rules, tool="bg_run", can_ask=False, confirmed=False, **arguments):
        circumstances = Call(session=session, cwd=os.getcwd(), rules=rules, can_ask=can_ask, confirmed=confirmed)
        reply = call_tool(tool, arguments | ({"wait": True} if tool == "bg_run" else {}), circumstances)
        if reply.waiting:
            reply.waiting.close(reply.results)
        return reply.text

    return call


def id_in(text):
    return re.search(r"\b[mb][0-9a-f]{14}", text)[0]


def test_each_items_command_is_judged_and_one_question_covers_them_all(use, session):
    rules = Rules()
    assert "3 of 3 items completed" in use(rules, command='echo {} "{}"', items=["a", "b c", 3], env={"A": "1"})
    assert rules.lines == [f"export A=1 && echo {words}" for words in ('a "a"', "'b c' \"b c\"", '3 "3"')]
    assert "forbid this command: `touch plum`" in use(rules, command="touch", items=["a", "plum"], confirmed=True)
    assert "forbid" in use(rules, command='touch "$PITASKS_ITEM"', items=["plum"])
    with pytest.raises(NeedsConfirmation, match=r"rule\.\n\ntouch lime-1\ntouch lime-2$"):
        use(rules, can_ask=True, command="touch {}", items=["lime-1", "a", "lime-2"])
    assert "The guard found" in use(rules, command="false && chmod 777 {}", items=["nothing"])
    assert "1,000 items at most" in use(rules, command="true", shards=1001)
    assert (len(session.tasks()), os.listdir()) == (1, [])


def test_a_rerun_meets_todays_rules_and_sandbox(use, session, tmp_path):
    first = id_in(use(Rules(), confirmed=True, command="echo {}; test {} != kiwi", items=["lime", "kiwi"]))
    assert "\nkiwi\n" in use(Rules(), "bg_logs", id=f"{first}.2")
    assert "\n[item 2]\nkiwi\n" in use(Rules(), "bg_logs", id=first)
    assert "nobody is here to confirm" in use(Rules(), rerun=first)
    assert "0 of 1 item completed" in use(Rules(), rerun=first, failed=True)

    free = id_in(use(Rules(), command=f"rm -f {tmp_path}/mark; touch {tmp_path}/mark", confirmed=True))
    (tmp_path / "mark").unlink()
    assert "nothing failed" in use(Rules(), rerun=free, failed=True)
    confined = id_in(use(Rules(only(os.getcwd())), rerun=free))
    assert not session.task(confined).rerun().wait(60).ok and not (tmp_path / "mark").exists()
    assert "leave out" in use(Rules(), rerun=free, command="true")


def test_a_restart_is_waited_for_as_its_first_launch_was(use, session):
    first = id_in(use(Rules(), command="echo now-$((1 + 1)); sleep 600", persistent=True, ready="now-2"))
    assert "now-2" in use(Rules(), rerun=first) and session.task(first).result().kill_origin == "orchestrator"
    assert "You will be told if it ends" in use(Rules(), rerun=session.run("sleep 600", persistent=True).id)
