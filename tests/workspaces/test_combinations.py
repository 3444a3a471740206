"""Workspaces together with children, maps, schedules and one another."""

import json
from pathlib import Path

import pytest

import pitasks
from pitasks.workspaces import guests
from tests.parts import BIN
from tests.parts import pitasks as command
from tests.workspaces.repos import sh


@pytest.mark.parametrize("sandbox", [None, "workspace"])
def test_no_task_gets_a_copy_in_which_a_detached_child_has_yet_to_end(session, repo, sandbox):
    def run(line):
        return session.run(line, cwd=repo, workspace=True, sandbox=sandbox).wait(60).check().output.split()

    child, copy = run(f"{BIN}/pitasks run --detach --on nowhere -- true 2>/dev/null; pwd")
    guests.forget_ended(session.broker)
    assert run("pwd") != [copy]
    ids = {one["state"]: one["id"] for one in json.loads(command("worktree", "list", "--json").stdout)}
    assert f"pitasks kill {child}" in command("worktree", "remove", ids["in use"]).stderr
    assert command("worktree", "remove").returncode == 0
    assert Path(copy, "a.txt").exists()
    session.task(child).kill()
    guests.forget_ended(session.broker)
    assert run("pwd") == [copy]


def test_applying_the_task_that_another_goes_on_from_makes_that_one_no_staler(session, repo):
    first = session.run("echo 1 >> a.txt; rm b.txt; echo 1 > new; echo 1 > edited", cwd=repo, workspace=True)
    first.wait(60)
    assert command("apply", first.id, cwd=repo).returncode == 0
    sh(repo, "echo 2 >> edited")
    assert session.run("true", cwd=repo, from_=first).wait(60).changed_since == ["edited"]
    with pytest.raises(pitasks.BadInput, match="is empty"):
        session.run("true", cwd=repo, from_="")
