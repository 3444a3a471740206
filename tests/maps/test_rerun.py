"""A launch that is made again."""

import os
from pathlib import Path

import pytest

import pitasks
from pitasks.broker import keys
from tests.parts import is_gone, pids_from
from tests.workspaces.repos import make_repository


def test_a_rerun_has_the_same_command_and_options_and_todays_tree_and_environment(session, monkeypatch):
    project = make_repository(Path("my project").absolute())
    line = "cat a.txt; echo $FRUIT; touch made; sleep 600"
    first = session.run(line, cwd=project, workspace=True, idle_timeout=0.5, name="named", key="once")
    assert first.wait(60).output == "one\n\n"
    (project / "a.txt").write_text("edited\n")
    monkeypatch.setenv("FRUIT", "kiwi")
    again = first.rerun().wait(60)
    assert (again.output, again.state, again.name, again.id != first.id) == ("edited\nkiwi\n", "idle", "named", True)
    assert not (project / "made").exists()
    assert first.rerun(name="changed", timeout=0.1, idle_timeout=60).wait(60).state == "timed-out"

    (odd := Path(os.fsdecode(b"odd\xff"))).mkdir()
    for command in (["printf", "%s|", "it's", "", "$x"], ["printf", "%s", os.fsdecode(b"\xfe")], f"pwd # {'x' * 9000}"):
        for cwd in (".", odd):
            first = session.run(command, cwd=cwd)
            assert first.wait(60).ok and first.rerun(failed=True) == first
            again = first.rerun()
            assert again.wait(60).ok and list(again.chunks()) == list(first.chunks())


def test_values_that_may_be_secret_are_not_kept_and_are_asked_for(session, server):
    first = session.run("cat >/dev/null; test -n $TOKEN", env={"TOKEN": "ripe-kiwi"}, input="ripe-plum")
    first.wait(60)
    assert b"ripe-" not in b"".join(server.call("HVALS", keys.TASK + first.id))
    with pytest.raises(pitasks.BadInput, match="value of TOKEN was not kept; give it again with --env"):
        first.rerun()
    with pytest.raises(pitasks.BadInput, match="input was not kept"):
        first.rerun(env={"TOKEN": "new"})
    assert first.rerun(env={"TOKEN": "new"}, input="").wait(60).ok


def test_a_rerun_keeps_its_sandbox_and_its_prerequisites(session):
    confined = session.run("touch mark", sandbox="read-only")
    behind = session.run("touch mark", after=confined)
    session.wait([confined, behind], 60)
    assert [one.state for one in session.wait([confined.rerun(), behind.rerun()], 60)] == ["failed", "cancelled"]
    assert os.listdir() == []


def test_only_the_items_that_did_not_complete_run_again(session):
    line = "echo {}/{total} >> ran; test -e fixed || test {} = 1 -o {} = 3"
    first = session.map(line, shards=6, jobs=1, max_fails=2)
    assert str(first.wait(60).items) == "2 of 6 items completed, 2 failed, 2 unfinished"
    Path("ran").rename("fixed")
    again = first.rerun(failed=True)
    assert again.wait(60).ok and Path("ran").read_text().split() == ["2/6", "4/6", "5/6", "6/6"]
    assert again.rerun(failed=True) == again
    assert [one.name for one in again.item(2).rerun().results()] == ["4"]
    assert first.rerun(jobs=6).wait(60).items.completed == 6

    repeated = session.map(["echo", "same"], range(2))
    repeated.wait(60)
    assert [one.output for one in repeated.rerun().as_completed()] == ["same\n"] * 2


def test_a_persistent_task_is_restarted_and_any_other_must_have_ended(session):
    first = session.run("echo $$; exec sleep 600", persistent=True)
    [pid] = pids_from(first, 1)
    with pytest.raises(pitasks.BadInput, match="timeout"):
        first.rerun(timeout="soon")
    assert not first.done()
    again = first.rerun()
    assert is_gone(pid) and again.record.persistent and pids_from(again, 1) != [pid]
    assert (first.result().state, list(session.messages(0))) == ("killed", [])
    with pytest.raises(pitasks.Refused, match="has not ended"):
        session.run("sleep 600").rerun()


def test_a_subagent_gets_its_prompt_again(shell_agent, session):
    first = session.agent(shell_agent, "echo once >> ran; cat ran", name="counter")
    first.wait(60)
    again = first.rerun().wait(60)
    assert (again.agent, again.name, again.output.split()) == (shell_agent, "counter", ["once"] * 2)
