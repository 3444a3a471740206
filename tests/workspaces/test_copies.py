"""A working tree's way to a copy and back, with no Redis between."""

import errno
import itertools
import os
import random
import shutil

import pytest

from pitasks.records.errors import PitasksError
from pitasks.workspaces import diffs as patches
from pitasks.workspaces import objects, taking
from tests.workspaces.repos import ODD_NAMES, contents, git_state, make_repository, scramble, sh


def patch_of(copy):
    return list(copy.difference().patch())


def patch_from(copy, script):
    sh(copy.path, script)
    return patch_of(copy)


def test_a_copy_has_the_uncommitted_work_and_the_original_is_untouched(repo, copy_of):
    sh(repo, "echo old > a.txt; git stash -q; git branch side; echo secret > .env; echo .env > .gitignore")
    sh(repo, "echo staged > a.txt; git add a.txt; echo edited >> a.txt; rm b.txt; echo new > c.txt")
    status, before = sh(repo, "git status --short; git rev-parse HEAD"), git_state(repo)
    copy = copy_of(repo)
    assert contents(copy.path) == {name: data for name, data in contents(repo).items() if name != ".env"}
    assert sh(copy.path, "git status --short; git rev-parse HEAD") == status
    assert patch_of(copy) == []
    copy.remove()
    assert git_state(repo) == before


def test_binaries_deletions_modes_symlinks_and_odd_names_survive_both_ways(repo, copy_of):
    for name in ODD_NAMES:
        (repo / name).write_bytes(b"out\0\xff\r\n")
    sh(repo, "ln -s a.txt link; ln -s /nowhere dangling; chmod +x a.txt; printf 'x \\r\\ny' > crlf; : > empty")
    copy = copy_of(repo)
    assert contents(copy.path) == contents(repo)
    (copy.path / "d").mkdir()
    for name in ODD_NAMES:
        (copy.path / name).write_bytes(b"\0back")
        (copy.path / "d" / name).write_text("new")
    script = "rm b.txt empty; ln -sf crlf link; chmod -x a.txt; chmod +x crlf; printf 'z\\t \\r\\n' >> crlf; : > void"
    index = git_state(repo)[0]
    patches.apply(repo, patch_from(copy, script))
    assert contents(repo) == contents(copy.path)
    assert git_state(repo)[0] == index


@pytest.mark.parametrize("seed", range(3))
def test_files_folders_and_symlinks_may_take_each_others_places(repo, copy_of, seed):
    dice = random.Random(seed)
    for _ in range(5):
        scramble(repo, dice)
        copy = copy_of(repo)
        assert contents(copy.path) == contents(repo)
        scramble(copy.path, dice)
        if patch := patch_of(copy):
            patches.apply(repo, patch)
        assert contents(repo) == contents(copy.path)


@pytest.mark.parametrize(
    "script",
    [
        "echo c > c; git add -A; git commit -qm task; echo more >> a.txt",
        "git checkout -qb feature; git rm -q b.txt; git commit -qm task",
        "echo '*.log' > .gitignore; echo kept > x.log; git add -f x.log",
        "echo new.txt > .gitignore",
        "echo c > c; rm -rf .git",
        "git init -q lib; echo l > lib/l; git init -q lib/inner; echo i > lib/inner/i",
        "git update-index --assume-unchanged a.txt; echo hidden > a.txt",
        "git clean -fdq; git reflog expire --expire=now --all; git gc -q --prune=now",
    ],
)
def test_changes_come_back_whatever_the_task_did_with_git(repo, copy_of, script):
    sh(repo, "echo untracked > new.txt")
    copy = copy_of(repo)
    patches.apply(repo, patch_from(copy, script))
    assert contents(repo) == contents(copy.path)
    copy.remove()
    assert sh(repo, "git worktree list").count("\n") == 1


def test_what_the_caller_ignores_stays_out_of_the_patch(repo, copy_of, tmp_path):
    (tmp_path / "ignore").write_text("*.swp")
    sh(repo, f"git config core.excludesFile {tmp_path}/ignore; echo build >> .git/info/exclude")
    assert patch_from(copy_of(repo), "touch a.swp; mkdir build; touch build/out") == []


def test_the_task_starts_in_the_same_subfolder_even_an_empty_one(repo, copy_of):
    (repo / "deep/er").mkdir(parents=True)
    copy = copy_of(repo / "deep/er")
    assert copy.directory == copy.path / "deep/er"
    patches.apply(repo / "deep/er", patch_from(copy, "echo x > top; echo y > deep/er/low"))
    assert contents(repo) == contents(copy.path)


@pytest.mark.parametrize(
    "script",
    [
        "git update-index --assume-unchanged a.txt; echo mine > a.txt",
        "git update-index --skip-worktree a.txt; echo mine > a.txt",
        "git update-index --split-index; echo mine > a.txt",
        "echo soon > c; git add -N c",
        "git checkout -qb x; echo x > a.txt; git commit -qam x; git checkout -q -; echo y > a.txt; git commit -qam y;"
        "! git merge x",
        "git config core.autocrlf input; git config core.safecrlf true; git config apply.whitespace error",
        "printf '#!/bin/sh\\nexit 1' | tee .git/hooks/{post-checkout,reference-transaction}; chmod +x .git/hooks/*",
    ],
)
def test_a_repository_in_an_unusual_state_is_copied_as_it_stands(repo, copy_of, script):
    sh(repo, script)
    copy = copy_of(repo)
    assert contents(copy.path) == contents(repo)
    patches.apply(repo, patch_from(copy, "echo 'more  ' >> a.txt"))
    assert contents(repo) == contents(copy.path)


@pytest.mark.parametrize(("first", "init"), [("", ""), ("echo a > a", "--object-format=sha256")])
def test_a_repository_may_have_no_commit_or_longer_ids(tmp_path, copy_of, first, init):
    repo = make_repository(tmp_path / "new", first, init)
    (repo / "b").write_text("b")
    copy = copy_of(repo)
    patches.apply(repo, patch_from(copy, "echo c > c; git add -A; git commit -qm task"))
    assert contents(repo) == contents(copy.path)


def test_a_launch_from_a_linked_worktree_inside_a_git_hook_copies_that_worktree(repo, copy_of, tmp_path, monkeypatch):
    sh(repo, "git worktree add -q ../linked; echo linked > ../linked/a.txt")
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    assert contents(copy_of(tmp_path / "linked").path) == contents(tmp_path / "linked")


def test_edits_made_meanwhile_are_merged_and_a_second_apply_changes_nothing(repo, copy_of):
    sh(repo, "seq 9 > a.txt")
    patch = patch_from(copy_of(repo), "sed -i.bak s/3/three/ a.txt; rm a.txt.bak; echo c > c")
    (repo / "a.txt").write_text("1\n2\n3\n4\nfive\n6\n7\n8\n9\n")
    assert patches.apply(repo, patch) == {"a.txt": "M", "c": "A"}
    assert patches.apply(repo, patch) == {}
    assert (repo / "a.txt").read_text().split() == ["1", "2", "three", "4", "five", "6", "7", "8", "9"]


def test_git_can_merge_a_conflict_in_a_file_that_was_never_committed(repo, copy_of, tmp_path):
    sh(repo, "echo launched > a.txt")
    patch = patch_from(copy_of(repo), "echo task > a.txt")
    sh(repo, "echo mine > a.txt; git add a.txt")
    with pytest.raises(patches.Conflict):
        patches.apply(repo, patch)
    (tmp_path / "patch").write_bytes(b"".join(patch))
    assert sh(repo, "! git apply --3way ../patch; grep -v '^[<=>]' a.txt") == "mine\ntask\n"


def test_a_patch_with_a_deletion_is_known_when_it_comes_again(repo, copy_of):
    patch = patch_from(copy_of(repo), "rm b.txt")
    assert [patches.apply(repo, patch), patches.apply(repo, patch)] == [{"b.txt": "D"}, {}]


@pytest.mark.parametrize(
    ("mine", "named"),
    [
        ("echo mine > a.txt", "a.txt"),
        ("rm a.txt", "a.txt"),
        ("echo mine > b.txt", "b.txt"),
        ("echo mine > c", "c"),
        ("echo mine > c; echo c >> .git/info/exclude", "c"),
        ("mkdir c; echo mine > c/x.log; echo '*.log' >> .git/info/exclude", "c"),
        ("mkdir c; echo mine > c/x", "c"),
        ("echo mine > d", "d"),
        ("mkdir ../outside; ln -s ../outside d", "d"),
        ("mkdir ../outside; ln -s ../outside d; echo d >> .git/info/exclude", "d"),
    ],
)
def test_a_patch_that_conflicts_changes_nothing(repo, copy_of, tmp_path, mine, named):
    patch = patch_from(copy_of(repo), "echo 0 > 0; echo task > a.txt; rm b.txt; echo c > c; mkdir d; echo e > d/e")
    sh(repo, mine)
    before = contents(repo), git_state(repo)
    with pytest.raises(patches.Conflict, match=rf"nothing was changed: .*\b{named}\b"):
        patches.apply(repo, patch)
    assert (contents(repo), git_state(repo)) == before
    assert contents(tmp_path / "outside") == {}


@pytest.mark.parametrize("failing", range(1, 6))
def test_a_failure_while_writing_is_undone(repo, copy_of, monkeypatch, failing):
    patch = patch_from(copy_of(repo), "echo task > a.txt; rm b.txt; mkdir d; echo e > d/e; echo z > z")
    before, moves, move = contents(repo), itertools.count(1), shutil.move

    def move_or_fail(source, target):
        if next(moves) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        move(source, target)

    monkeypatch.setattr(shutil, "move", move_or_fail)
    with pytest.raises(PitasksError, match=r"No space left.*nothing was changed"):
        patches.apply(repo, patch)
    assert (contents(repo), (repo / "d").exists()) == (before, False)
    assert list(repo.glob(".git/pitasks-*")) == []


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'a.* filter=git-crypt' > .gitattributes", "git-crypt.*'a.txt'"),
        ("dd if=/dev/null of=huge.bin bs=1048576 seek=9000", "9,000 MiB.*limit is 256 MiB.*'huge.bin'"),
    ],
)
def test_what_a_workspace_cannot_hold_is_refused_by_name(repo, script, cause):
    sh(repo, script)
    with pytest.raises(PitasksError, match=cause):
        taking.take(repo, travels=True)


def test_committed_files_count_towards_the_limit(repo, monkeypatch):
    sh(repo, "head -c 300000 /dev/urandom > big; git add big; git commit -qm big")
    taken = taking.take(repo, travels=True)
    monkeypatch.setattr(objects, "CHUNK", 1000)
    monkeypatch.setattr(objects, "MAX_TRANSFER", 200_000)
    with pytest.raises(PitasksError, match="largest files are 'big'"):
        list(objects.pack(taken.launchers_store.git, taken.trees, []))


def test_a_one_line_edit_to_a_large_file_in_a_large_folder_packs_small(tmp_path):
    repo = make_repository(tmp_path / "wide", "for n in $(seq 500); do echo $n > file-$n; done; seq 200000 > large")
    first = taking.take(repo, travels=True)
    sh(repo, "echo edit >> large")
    second = taking.take(repo, travels=True)
    assert sum(map(len, objects.pack(second.launchers_store.git, second.trees, first.trees))) < 1000


def test_a_store_forgets_unused_trees_and_keeps_the_rest_whole(repo, tmp_path, monkeypatch):
    store, taken = objects.ObjectStore(tmp_path / "store", "sha1"), []
    for n in range(3):
        sh(repo, f"seq {1000 + n} > a.txt")
        taken.append(taking.take(repo, travels=True))
        with store.locked():
            store.receive(
                taken[n].trees, objects.pack(taken[n].launchers_store.git, taken[n].trees, list(store.offered()))
            )
    os.utime(store.path / "held" / taken[0].files, (0, 0))
    monkeypatch.setattr(objects, "_MOST_PACKS", 2)
    store.tidy(borrowed=True)
    assert len(list(store.path.glob("objects/pack/*.pack"))) == 1
    assert objects.present(store.git, [taken[0].files])
    store.tidy(borrowed=False)
    assert objects.present(store.git, [each.files for each in taken]) == [taken[1].files, taken[2].files]
    assert not store.holds([taken[0].files])
    store.git.run("fsck", "--full")
