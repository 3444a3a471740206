"""A warm copy keeps what was built, and is otherwise the same as a fresh one."""

import json
import os
import random
import stat
import time

import pytest

from pitasks.workspaces import looking_ahead, pool, receiving
from pitasks.workspaces.checkout import Checkout
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.project import Project
from tests.parts import pitasks, until
from tests.workspaces.repos import contents, make_repository, scramble, sh

PLANTED = """git config alias.planted status; printf '#!/bin/sh\\ntouch ran' > .git/hooks/pre-commit
chmod +x .git/hooks/pre-commit; git tag planted; git checkout -qb planted; git commit -qm task --allow-empty --no-verify
echo planted >> .git/info/exclude; touch planted"""
# Each is done in a copy by a task, and the first few in the original by its user.
EDITS = [
    "echo $RANDOM >> a.txt",
    "cp -p a.txt ../keep; printf X | dd of=a.txt conv=notrunc 2>&1; touch -r ../keep a.txt",
    "mv x t; mv y x; mv t y",
    "mv x/f y/moved",
    "chmod +x b.txt",
    "chmod 644 b.txt",
    "chmod 600 b.txt; chmod 750 x",
    "mkdir -p empty/inner",
    "rm -rf empty",
    "echo '*.tmp' > x/.gitignore; echo $RANDOM > x/new.tmp",
    "rm x/.gitignore",
    "echo $RANDOM > forced.o; git add -f forced.o",
    "git add -A; git commit -qm more",
    "git rm -q --cached forced.o",
    "rm -rf y; ln -s x y",
    "rm -rf x y; mkdir x y; echo x > x/f; echo y > y/f",
]
DAMAGE = [
    PLANTED,
    "echo junk >> .gitignore; echo 1 > junk; echo '*' > y/.gitignore; echo 2 > y/hidden",
    "rm -rf .git; ln -s x .git",
    "git init -q x; mkfifo pipe y/.gitignore",
    "chmod 0 a.txt y",
    "git stash -u; git gc -q",
    'rm -rf "$PWD"',
    "echo built > out.o; echo built > x/out.o",
]


def unignored(copy):
    """The modes and contents of all that git does not ignore, and what git says of itself."""
    listing = "git ls-files -z --others --ignored --exclude-standard"
    ignored = set(sh(copy.path, listing).split("\0"))
    files = {name: found for name, found in contents(copy.path).items() if name not in ignored}
    modes = {name: stat.S_IMODE((copy.path / name).lstat().st_mode) for name in files}
    for name in files:
        modes[os.path.dirname(name)] = (copy.path / name).parent.stat().st_mode
    others = sh(copy.path, "find . -path ./.git -prune -o \\( -type p -o -name .git \\) -print")
    said = sh(copy.path, "git status -sb; git for-each-ref; git stash list; git config --local -l; ls .git/hooks")
    return files, modes, others, said


def attempt(folder, dice, scripts):
    for script in sorted(
        dice.choices(scripts, k=dice.randint(0, 3)), key=lambda one: "mkfifo" in one
    ):  # git would hang
        sh(folder.parent, f"( cd '{folder}' && {{ RANDOM={dice.randrange(9999)}; {script}\n}} ) >/dev/null 2>&1 || :")
    if dice.random() < 0.5 and folder.exists():
        scramble(folder, dice)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_a_warm_copy_equals_a_fresh_one_through_edits_renames_modes_and_kills(repo, copy_of, monkeypatch, seed):
    sh(repo, "mkdir x y; echo x > x/f; echo y > y/f; echo '*.o' > .gitignore; git add -A; git commit -qm more")
    dice, paths, warm_runs = random.Random(f"{seed} {copy_of.place}"), set(), 0

    def die_while_writing(checkout, *arguments, write=Checkout._write_file):
        if dice.random() < 0.5:
            raise Killed
        return write(checkout, *arguments)

    for _ in range(8):
        attempt(repo, dice, EDITS)
        if dice.random() < 0.15:
            with monkeypatch.context() as patched, pytest.raises(Killed):
                patched.setattr(Checkout, "_write_file", die_while_writing)
                copy_of(repo)
                raise Killed
            as_the_next_worker(copy_of.made[-1])
        warm, fresh = copy_of(repo), copy_of(repo, fresh=True)
        assert unignored(warm) == unignored(fresh)
        assert contents(fresh.path).items() <= contents(repo).items()
        assert sh(fresh.path, "git status -sb") == sh(repo, "git status -sb")
        assert warm.difference().files() == {}
        paths.add(warm.path)
        warm_runs += warm.is_warm
        fresh.remove()
        time.sleep(dice.choice([0, 0.03]))  # Files that are this old are trusted by their stamps.
        attempt(warm.path, dice, EDITS + DAMAGE)
        if dice.random() < 0.3:
            as_the_next_worker(warm)
        else:
            warm.difference()
            warm.remove()
            attempt(warm.path, dice, EDITS[:2])  # as a daemon might, once its task has ended
    assert len(paths) == 1 and warm_runs >= 4


def as_the_next_worker(copy):
    """All that the worker which died knew is gone with it."""
    copy.unlock()
    found = Copy(copy.folder.parents[1] / "copies" / copy.task_id)
    assert found.lock()
    found.difference()
    found.remove()


def test_laid_files_go_however_the_run_ended_and_never_through_a_link(repo, copy_of, tmp_path):
    sh(repo, "printf '.env\\ndata\\nbuild\\n' > .gitignore; mkdir ../outside; echo mine > ../outside/set")
    first = copy_of(repo)
    first.remove_afterwards([".env", "data/set", "a.txt", "../../lock"])
    sh(first.path, f"echo secret > .env; ln -s {tmp_path}/outside data; mkdir build; touch build/out")
    (first.private / "stamp").touch()
    first.unlock()
    (first.folder.parents[1] / "copies" / first.task_id).unlink()  # It dies half way through giving the copy back.
    second = copy_of(repo)
    assert set(contents(second.path)) == {".gitignore", "a.txt", "b.txt", "build/out", "data"}
    assert ((second.private / "stamp").exists(), os.listdir(tmp_path / "outside")) == (True, ["set"])
    assert list(copy_of(repo, fresh=True).private.iterdir()) == []


def test_what_is_left_out_is_not_sent_or_patched_and_survives(repo, copy_of):
    sh(repo, "mkdir data .venv; echo kiwi > data/big; echo k > data/keep; git add data; git commit -qm d; : > .venv/x")
    patterns = ["data/*", "!data/keep", "/.venv/"]
    copy = copy_of(repo, leave_out=patterns)
    assert set(contents(copy.path)) == {"a.txt", "b.txt", "data/keep"}
    sh(copy.path, "mkdir .venv; touch .venv/own data/made")
    assert (sh(copy.path, "git status -s"), copy.difference().files()) == ("", {})
    if copy_of.place == "elsewhere":
        assert "kiwi" not in sh(copy.path, "git cat-file --batch --batch-all-objects | tr -cd a-z")
    copy.remove()
    assert (copy_of(repo, leave_out=patterns).path / ".venv/own").exists()


def run(session, command, repo, on="pool", **options):
    result = session.run(command, cwd=repo, on=on, workspace=True, **options).wait(60)
    assert result.ok, result
    return result


def test_make_rebuilds_one_object_and_fresh_rebuilds_all(launcher, machine, tmp_path, monkeypatch):
    monkeypatch.setattr(Project, "is_large", True)  # so that the worker looks ahead
    rules = "printf 'all: a.o b.o c.o\\n%%.o: %%.c\\n\\t@echo $@; cp $< $@\\n' > Makefile"
    repo = make_repository(tmp_path / "c", f"touch a.c b.c c.c; printf '*.o\\n__pycache__\\n' > .gitignore; {rules}")
    machine("big")
    assert run(launcher, "make -s", repo).output.split() == ["a.o", "b.o", "c.o"]
    sh(repo, "echo edit > b.c")
    assert run(launcher, "make -s", repo).output.split() == ["b.o"]
    sh(repo, "git commit -qam edit; git checkout -qb other")
    assert run(launcher, "make -s", repo).output == ""
    assert run(launcher, "make -s", repo, fresh=True).output.split() == ["a.o", "b.o", "c.o"]
    assert run(launcher, "make -s", repo, network=False).output.split() == ["a.o", "b.o", "c.o"]
    for value in "123":  # Python compares only a source's size and its time in seconds.
        (repo / "module.py").write_text(f"print({value})")
        assert run(launcher, "env -u PYTHONDONTWRITEBYTECODE python3 -c 'import module'", repo).output == f"{value}\n"


def test_a_killed_task_or_worker_leaves_the_next_run_nothing_but_what_it_built(launcher, machine, repo):
    sh(repo, "echo '*.o' > .gitignore")
    big, look = machine("big"), "pwd; ls; cat a.txt; git status -sb; git tag; git config alias.planted; ls .git/hooks"
    expected = run(launcher, f"touch x.o; {look}", repo).output
    for victim in ("task", "worker"):
        task = launcher.run(f"{PLANTED}; rm a.txt; echo up; sleep 600", cwd=repo, on="big", workspace=True)
        until(lambda task=task: task.result().output)
        assert run(launcher, "pwd", repo).output not in expected
        task.kill() if victim == "task" else big.loop.kill()
        task.wait(60)
        if victim == "worker":
            machine("big")
            until(lambda: not list(big.home.glob("workspaces/copies/*")))
        assert b"a.txt" in task.patch()
        assert run(launcher, look, repo).output == expected


def test_a_shared_queue_prefers_the_warm_machine(launcher, machine, repo):
    for name in ("one", "two", "three"):
        machine(name)
    run(launcher, "true", repo, on="two")
    assert {run(launcher, f"echo {n}", repo).host for n in range(6)} == {"two"}


def test_the_budget_drops_the_copy_that_was_used_longest_ago(session, tmp_path, home):
    script = "echo '*.o' > .gitignore"
    old, busy, new = (make_repository(tmp_path / name, script) for name in ("old", "busy", "new"))
    build = "head -c 3000000 /dev/urandom > big.o"
    run(session, build, old, "here")
    running = session.run(f"{build}; echo up; sleep 600", cwd=busy, workspace=True)
    until(lambda: running.result().output)
    run(session, build, new, "here")

    def listed():
        found = json.loads(pitasks("worktree", "list", "--json").stdout)
        assert all(3_000_000 < each["bytes"] < 4_000_000 for each in found)
        return {os.path.basename(each["origin"]): each["state"] for each in found}

    assert listed() == {"old": "warm", "busy": "in use", "new": "warm"}
    (home / "config.toml").write_text("warm_copies_gib = 0.004")
    receiving.tidy()
    assert listed() == {"busy": "in use", "new": "warm"}
    shown = pitasks("worktree", "list")
    assert ("warm" in shown.stdout, "in all; past" in shown.stderr) == (True, True)
    assert len(pitasks("worktree", "remove").stdout.split()) == len(pool.folders()) == 1


def test_a_look_ahead_counts_only_while_it_is_recent_and_no_task_has_had_the_copy(repo, copy_of, monkeypatch):
    copy_of(repo).remove()
    [key], folder = pool.keys(), pool.folders()[0]
    monkeypatch.setattr(looking_ahead, "_HOLDS_SECONDS", 600)
    sh(folder, "cd tree/*; echo stray > stray; rm b.txt")
    looking_ahead.look_ahead(key)
    look = looking_ahead._latest[folder]
    sh(repo, "echo edit >> a.txt")
    copy = copy_of(repo)
    assert (copy.contents is look.contents, contents(copy.path)) == (True, contents(repo))
    looking_ahead.look_ahead(key)
    assert looking_ahead.looked_at(folder) is None
    copy.remove()
    looking_ahead._latest[folder] = look  # as if another worker's task had come between
    assert looking_ahead.looked_at(folder) is None
    looking_ahead.look_ahead(key)
    monkeypatch.setattr(looking_ahead, "_HOLDS_SECONDS", 0)
    assert looking_ahead.looked_at(folder) is None
