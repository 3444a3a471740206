"""`run --workspace`, `apply` and `worktree`, as a person uses them."""

import json
import os
import shutil

import pytest

from pitasks import Session
from tests.parts import pitasks, until
from tests.schedules.parts import write_agent
from tests.workspaces.repos import ODD_NAMES, contents, git_state, sh


@pytest.fixture(autouse=True)
def inside(repo, monkeypatch):
    monkeypatch.chdir(repo)


def finished(command, *options):
    done = pitasks("run", "--workspace", "--wait", "--json", *options, "--", command)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)["id"]


@pytest.mark.parametrize("place", ["here", "big"])
def test_every_kind_of_file_survives_both_ways(machine, start_worker, repo, tmp_path, place):
    start_worker() if place == "here" else machine(place)
    for name in ODD_NAMES:
        (repo / name).write_bytes(os.urandom(100) + b"\0")
    sh(repo, "rm b.txt; chmod +x a.txt; ln -s nowhere link; printf 'x\\r\\n' > crlf; git add crlf")
    edit = (
        'for f in *; do [ -L "./$f" ] || printf \'\\0\\377\' >> "./$f"; done; rm ./-dash; '
        "chmod -x a.txt; chmod +x crlf; ln -sfn a.txt link; mkdir -p 'd/e f'; : > 'd/e f/empty'"
    )
    before, expected = git_state(repo), shutil.copytree(repo, tmp_path / "expected", symlinks=True)
    sh(expected, edit)
    task_id = finished(f"cp -a . {tmp_path}/seen; {edit}", "--on", place)
    assert contents(tmp_path / "seen") == contents(repo)

    by_git = shutil.copytree(repo, tmp_path / "by git", symlinks=True)
    (tmp_path / "patch").write_bytes(pitasks("apply", task_id, "--print", text=False).stdout)
    sh(by_git, "git apply --whitespace=nowarn ../patch")
    applied = json.loads(pitasks("apply", task_id[:6], "--json").stdout)
    assert {"path": "-dash", "change": "D"} in applied
    assert contents(repo) == contents(by_git) == contents(expected)
    assert git_state(repo) == before


def test_apply_lists_what_changed_and_a_conflict_changes_nothing(worker, repo):
    task_id = finished("echo theirs > a.txt; echo new > c.txt")
    (repo / "a.txt").write_text("mine\n")
    before, refused = contents(repo), pitasks("apply", task_id)
    assert (refused.returncode, contents(repo)) == (1, before)
    assert "both changed 'a.txt'" in refused.stderr
    (repo / "a.txt").write_text("one\n")
    assert pitasks("apply", task_id).stdout == "M a.txt\nA c.txt\n"
    assert "already has" in pitasks("apply", task_id).stderr


def test_apply_says_why_there_is_nothing_to_apply(worker):
    assert "changed no files" in pitasks("apply", finished("true")).stderr
    refused = pitasks("apply", pitasks("run", "--", "true").stdout.strip())
    assert (refused.returncode, "without --workspace" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo '*.txt filter=git-crypt' > .gitattributes", "git-crypt"),
        ("truncate -s 300M huge", "limit is 256 MiB. Its largest files are 'huge'"),
    ],
)
def test_what_cannot_be_sent_is_refused_in_one_line_and_leaves_nothing(server, repo, script, cause):
    sh(repo, script)
    refused = pitasks("run", "--workspace", "--on", "pool", "--", "true")
    [line] = refused.stderr.splitlines()
    assert (refused.returncode != 0, cause in line, server.call("KEYS", "*")) == (True, True, [])


def test_worktree_remove_refuses_while_a_subagent_runs_or_the_copy_is_in_use(worker, tmp_path, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path))
    write_agent(tmp_path / "agents", "slow", "sleep 600")
    session = Session(join=True)
    task, agent = session.run("touch c; echo up; sleep 600", workspace=True), session.agent("slow", "go")
    until(lambda: task.result().output)
    [listed] = json.loads(pitasks("worktree", "list", "--json").stdout)
    assert (listed["id"], listed["state"]) == (task.id, "in use")
    for force in ([], ["--force"]):
        assert f"is running ({agent.id})" in pitasks("worktree", "remove", *force).stderr
    agent.kill()
    agent.wait(30)
    assert "still using" in pitasks("worktree", "remove", task.id, "--force").stderr
    worker.loop.kill()
    assert task.wait(30).state == "lost"
    assert pitasks("worktree", "remove").stdout == f"{task.id}\n"
    assert (os.path.exists(listed["path"]), pitasks("apply", task.id).stdout) == (False, "A c\n")


@pytest.mark.parametrize("place", ["here", "big"])
def test_a_subagents_patch_holds_its_edits_and_none_of_its_working_files(
    machine, start_worker, tmp_path, monkeypatch, place
):
    start_worker() if place == "here" else machine(place)
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path))
    write_agent(tmp_path / "agents", "scribe", "tee notes")
    done = pitasks("agent", "scribe", "kiwi", "--workspace", "--on", place, "--wait", "--json")
    assert pitasks("apply", json.loads(done.stdout)["id"]).stdout == "A notes\n"
