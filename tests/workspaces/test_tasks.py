"""Workspace tasks on real workers, some of which stand for other machines."""

import os
import shutil
import sys

import pytest

import pitasks
from pitasks.broker import keys
from pitasks.workspaces import objects, patches, worktrees
from pitasks.workspaces.copies import Copy
from tests.parts import until
from tests.workspaces.repos import ODD_NAMES, contents, git_state, sh

BIG = 600_000


@pytest.fixture
def heavy(repo):
    (repo / "weights").write_bytes(os.urandom(BIG))
    sh(repo, "git add -A; git commit -qm weights")
    return repo


def transfer_keys(server):
    return [key for key in server.call("KEYS", "pitasks:*") if b"pack" in key or b"want" in key or b"supplier" in key]


def bytes_received(server):
    return int(server.call("INFO", "stats").partition(b"total_net_input_bytes:")[2].split()[0])


def copies(worker):
    return list(worker.home.glob("workspaces/copies/*"))


def run(session, command, repo, on="pool", **options):
    return session.run(command, cwd=repo, on=on, workspace=True, **options)


def test_uncommitted_work_runs_on_another_machine_and_its_changes_come_back(launcher, machine, repo, server):
    big = machine("big")
    for name in ODD_NAMES:
        (repo / name).write_bytes(b"\0\xff")
    sh(repo, "echo edited > a.txt")
    before = git_state(repo)
    task = run(
        launcher, "cat a.txt; pwd; rm b.txt; printf '\\0x' >> $'new\\nline'; git commit -qam task", repo, on="big"
    )
    result = task.wait(60)
    assert (result.state, result.host) == ("completed", "big")
    assert result.output.startswith(f"edited\n{big.home}")
    assert f"2 files changed; `pitasks apply {task.id}`" in result.note
    assert (transfer_keys(server), copies(big), git_state(repo)) == ([], [], before)
    assert 0 < server.call("TTL", keys.PATCH + task.id) <= 7 * 86400
    assert task.apply(repo) == {"b.txt": "D", "new\nline": "M"}
    assert (repo / "new\nline").read_bytes() == b"\0\xff\0x"


@pytest.mark.parametrize("queue", ["here", "default"])
def test_on_the_same_machine_nothing_is_sent(session, heavy, server, queue):
    before, received = git_state(heavy), bytes_received(server)
    assert run(session, "wc -c < weights; git branch task", heavy, on=queue).wait(60).output.split() == [str(BIG)]
    assert bytes_received(server) - received < BIG / 2
    assert (git_state(heavy), transfer_keys(server)) == (before, [])


def test_a_task_sees_the_tree_as_it_was_at_launch(launcher, machine, repo):
    task = run(launcher, "cat a.txt", repo)
    shutil.rmtree(repo)
    machine("late")
    assert task.wait(60).output == "one\n"


def test_a_git_hooks_variables_do_not_aim_the_task_at_the_original(session, repo, monkeypatch):
    before = git_state(repo)
    with monkeypatch.context() as hook:
        hook.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
        hook.setenv("GIT_DIR", str(repo / ".git"))
        assert run(session, "touch c; git add c; git commit -qm task", repo, on="here").wait(60).ok
    assert git_state(repo) == before


def test_after_one_launch_every_worker_of_the_queue_needs_only_the_edit(launcher, machine, heavy, server, tmp_path):
    machine("one", "--slots", 1), machine("two", "--slots", 1)
    assert run(launcher, "true", heavy).wait(60).ok
    until(lambda: not transfer_keys(server), "the other worker to fetch its pack")
    sh(heavy, "echo edit >> a.txt")
    received = bytes_received(server)
    meet = f"tail -1 a.txt; touch {tmp_path}/at-$$; until [ $(ls {tmp_path}/at-* | wc -l) = 2 ]; do sleep 0.05; done"
    results = launcher.wait([run(launcher, meet, heavy) for _ in range(2)], 60)
    assert {(result.host, result.output) for result in results} == {("one", "edit\n"), ("two", "edit\n")}
    assert bytes_received(server) - received < BIG / 2


def test_another_clone_builds_on_what_the_worker_holds(launcher, machine, heavy, server, tmp_path):
    machine("big")
    assert run(launcher, "true", heavy).wait(60).ok
    sh(tmp_path, f"git clone -q '{heavy}' clone; echo cloned > clone/a.txt")
    received = bytes_received(server)
    assert run(launcher, "cat a.txt", tmp_path / "clone").wait(60).output == "cloned\n"
    assert bytes_received(server) - received < BIG / 2


def test_launches_of_one_tree_share_a_pack_that_goes_with_the_last_of_them(launcher, heavy, server):
    first, second = run(launcher, "true", heavy), run(launcher, "true", heavy, key="k")
    assert run(launcher, "true", heavy, key="k").id == second.id
    with pytest.raises(pitasks.Refused):
        run(launcher, "false", heavy, key="k")
    assert len(server.call("KEYS", keys.PACK + "*")) == 1
    assert all(server.call("TTL", key) > 0 for key in transfer_keys(server))
    first.kill()
    assert server.call("KEYS", keys.PACK + "*")
    second.kill()
    assert transfer_keys(server) == []
    assert first.patch() == b""


def warm_then_busy(launcher, machine, repo):
    """A worker that holds the repository and has no free slot, so that launches build on what only it has."""
    warm = machine("warm", "--slots", 1)
    blocker = run(launcher, "echo up; sleep 600", repo)
    until(lambda: blocker.result().output)
    sh(repo, "echo edit >> a.txt")
    return warm


def launch_and_exit(repo):
    script = (
        "import pitasks; print(pitasks.Session('cli', join=True).run('tail -1 a.txt', on='pool', workspace=True).id)"
    )
    return sh(repo, f'{sys.executable} -c "{script}"').strip()


def test_a_worker_that_joins_later_gets_the_rest_from_another(launcher, machine, heavy, server):
    warm_then_busy(launcher, machine, heavy)
    task = launcher.task(launch_and_exit(heavy))
    machine("late")
    result = task.wait(60)
    assert (result.host, result.output) == ("late", "edit\n")
    assert transfer_keys(server) == []


def test_a_worker_that_replaces_the_only_holder_gets_the_rest_from_the_launcher(launcher, machine, heavy):
    warm = warm_then_busy(launcher, machine, heavy)
    task = run(launcher, "tail -1 a.txt", heavy)
    warm.close()
    machine("late")
    assert task.wait(60).output == "edit\n"


def test_a_client_that_waits_on_the_launchers_machine_sends_the_rest(launcher, machine, heavy):
    warm = warm_then_busy(launcher, machine, heavy)
    task = launcher.task(launch_and_exit(heavy))
    warm.close()
    machine("late")
    assert task.wait(60).output == "edit\n"


def test_with_nobody_to_send_the_rest_the_task_says_so_and_a_new_launch_works(launcher, machine, heavy, server):
    warm = warm_then_busy(launcher, machine, heavy)
    task = launcher.task(launch_and_exit(heavy))
    warm.close()
    late = machine("late")
    until(lambda: task.result().outcome, timeout=90)
    result = task.result()
    assert (result.state, result.exit_status) == ("failed", 125)
    assert "launch it again" in result.error
    assert (copies(late), task.patch()) == ([], b"")
    assert all(server.call("TTL", key) <= 60 for key in transfer_keys(server))
    assert run(launcher, "tail -1 a.txt", heavy).wait(60).output == "edit\n"


@pytest.mark.parametrize("state", ["failed", "killed", "timed-out"])
def test_the_patch_comes_back_whatever_the_outcome(launcher, machine, repo, state):
    machine("big")
    command = "echo partial > c; echo up; " + ("exit 3" if state == "failed" else "sleep 600")
    task = run(launcher, command, repo, timeout=4 if state == "timed-out" else None)
    if state == "killed":
        until(lambda: task.result().output)
        with pytest.raises(pitasks.Refused, match="still running"):
            task.patch()
        task.kill()
    assert task.wait(60).state == state
    assert task.apply(repo) == {"c": "A"}


def lose(session, worker, repo, on):
    task = run(session, "echo partial > c; echo up; sleep 600", repo, on=on)
    until(lambda: task.result().output)
    worker.loop.kill()
    assert task.wait(60).state == "lost"
    return task


def test_a_lost_tasks_patch_is_stored_by_that_machines_next_worker(launcher, machine, repo, monkeypatch):
    big = machine("big")
    task = lose(launcher, big, repo, "big")
    monkeypatch.setattr(patches, "_PATIENCE_SECONDS", 0)
    with pytest.raises(pitasks.Refused, match="still on big"):
        task.patch()
    machine("big")
    until(lambda: not copies(big))
    assert task.apply(repo) == {"c": "A"}


def test_a_lost_tasks_patch_can_be_had_on_its_machine_with_no_worker(session, worker, repo):
    before = git_state(repo)
    task = lose(session, worker, repo, "here")
    assert [(each.id, each.state) for each in worktrees.list_worktrees()] == [(task.id, "kept")]
    patch = task.patch()
    assert b"+partial" in patch
    assert worktrees.remove_worktrees(session.broker) == [task.id]
    assert (task.patch(), worktrees.list_worktrees(), git_state(repo)) == (patch, [], before)


@pytest.mark.parametrize("fault", ["down", "full"])
def test_the_copy_is_kept_until_redis_takes_its_patch(launcher, machine, repo, server, tmp_path, fault):
    big = machine("big")
    task = run(launcher, f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo late > c", repo)
    until(lambda: task.result().output)
    server.kill() if fault == "down" else server.call("CONFIG", "SET", "maxmemory", 1)
    (tmp_path / "go").touch()
    copy = Copy(copies(big)[0])
    until(copy.lock, "the worker to give up for now")
    assert (copy.path / "c").read_text() == "late\n"
    copy.unlock()
    server.start() if fault == "down" else server.call("CONFIG", "SET", "maxmemory", 0)
    assert task.wait(60).ok
    until(lambda: not copies(big))
    assert task.apply(repo) == {"c": "A"}


def test_a_patch_over_the_limit_keeps_its_copy_and_says_where(session, worker, repo, monkeypatch):
    task = lose(session, worker, repo, "here")
    monkeypatch.setattr(objects, "MAX_TRANSFER", 10)
    with pytest.raises(pitasks.Refused, match=r"over the limit.*kept on"):
        worktrees.remove_worktrees(session.broker, [task.id[:6]])
    assert task.apply(repo) == {"c": "A"}
    worktrees.remove_worktrees(session.broker, [task.id], force=True)
    assert worktrees.list_worktrees() == []


def test_a_workspace_over_the_limit_is_refused_and_leaves_nothing(launcher, heavy, server, monkeypatch):
    monkeypatch.setattr(objects, "MAX_TRANSFER", BIG // 2)
    monkeypatch.setattr(objects, "CHUNK", 1000)
    with pytest.raises(pitasks.PitasksError, match=r"the limit is .*largest files are 'weights'"):
        run(launcher, "true", heavy)
    assert (launcher.tasks(), transfer_keys(server)) == ([], [])


def test_many_tasks_at_once_each_get_their_own_copy(session, repo):
    before = git_state(repo)
    launched = [run(session, f"echo {n} > file-{n}; ls file-*", repo, on="here") for n in range(12)]
    assert [result.output for result in session.wait(launched, 90)] == [f"file-{n}\n" for n in range(12)]
    assert git_state(repo) == before
    for task in launched:
        task.apply(repo)
    assert len(contents(repo)) == 14
