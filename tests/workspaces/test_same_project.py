"""Git says in a copy what it says in the original, whatever kind of project that is."""

import os
import random
import shutil

import pytest

from pitasks.records.errors import PitasksError
from pitasks.workspaces import diffs, history, taking
from tests.workspaces.repos import contents, make_repository, sh

STATUS = "git status --short; git branch --show-current; git rev-parse HEAD; git diff; git diff --cached"
DESCRIBE = "git describe --dirty --always; git describe --tags --long; git describe --tags --match 'v[0-9]*'"
FILE_URLS = "git -c protocol.file.allow=always"


def assert_same(copy, repo, script):
    assert sh(copy.path, script) == sh(repo, script)


def round_trip(copy, repo, script):
    sh(copy.path, script)
    return diffs.apply(repo, list(copy.difference().patch()))


def tangle(repo, dice):
    """Branches that fork before a tag and merge after it."""
    script = ["git branch -M b0; git branch b1; git branch b2; git tag -am first v0"]
    for number in range(45):
        mine, other = dice.sample(range(3), 2)
        change = f"git merge -q b{other}" if dice.random() < 0.3 else f"echo > {number}; git add .; git commit -qm c"
        script += [f"export GIT_COMMITTER_DATE='{2_000_000_000 + number} +0000'; git checkout -q b{mine}; {change}"]
        script += {12: ["git tag -am release v1.2"], 20: ["git tag v1.3"], 30: ["git tag nightly"]}.get(number, [])
    sh(repo, "\n".join([*script, "git checkout -q b0; git merge -q b1; git merge -q b2"]))


def test_the_branch_author_and_version_are_the_originals(repo, copy_of, monkeypatch):
    tangle(repo, random.Random(copy_of.place))
    sh(repo, "git checkout -qb 'topic/é'; git remote add origin https://me:kiwi@example.com/r.git")
    asked = f"{STATUS}; {DESCRIBE}; git log -3 --stat; git log -1 -- 44; git var GIT_AUTHOR_IDENT | cut -d'>' -f1"
    copy = copy_of(repo)
    assert_same(copy, repo, asked)
    assert ("kiwi" in sh(copy.path, "git remote get-url origin")) == (copy_of.place == "here")
    sh(copy.path, "git fsck 2>&1; git clone -q . ../clone 2>&1; echo c > c; git add c; git commit -qm task")
    git, head = copy.commits()
    assert git.line("rev-list", "--format=%an %s", head, f"^{copy.record.snapshot.head}").endswith("\nTester task")
    copy.remove()
    for change in ("git tag -am again v2", "echo x >> a.txt; git add a.txt; echo y >> a.txt", "git checkout -q HEAD~0"):
        sh(repo, change)
        assert_same(copy := copy_of(repo), repo, asked)
        assert copy.commits() is None
        copy.remove()
    monkeypatch.setattr(history, "_MOST_BYTES", 0)
    sh(repo, "git tag -d v2; git commit -qam more")
    assert_same(copy_of(repo), repo, f"{STATUS}; {DESCRIBE}; git log -3")


def test_submodules_come_with_their_edits_and_take_the_tasks(repo, copy_of, tmp_path):
    make_repository(tmp_path / "deep")
    library = make_repository(tmp_path / "library", "echo '*.o' > .gitignore; echo l > l.c; echo g > gone.c")
    sh(library, f"{FILE_URLS} submodule -q add ../deep; git commit -qm deep; git tag -am release v7")
    sh(repo, f"for n in lib unused; do {FILE_URLS} submodule -q add ../library $n; done; echo '*.c' > .gitignore")
    sh(repo, "git add .; git commit -qm lib; git submodule -q deinit unused")
    sh(repo, f"{FILE_URLS} submodule -q update --init --recursive lib")
    sh(repo, "cd lib; echo edit >> l.c; rm gone.c; echo new > new.c; touch skipped.o; echo d >> deep/a.txt")
    make_repository(repo / "nested")
    copy = copy_of(repo)
    assert contents(copy.path) == {name: one for name, one in contents(repo).items() if name != "lib/skipped.o"}
    assert_same(copy, repo, f"{STATUS}; git submodule status | cut -c-41; git -C nested log")
    assert_same(copy, repo, f"cd lib; {STATUS}; git describe --dirty; git -C deep diff")
    changes = round_trip(copy, repo, "echo task >> lib/l.c; touch lib/built.o lib/deep/made.c")
    assert changes == {"lib/l.c": "M", "lib/deep/made.c": "A"}
    copy.remove()
    sh(repo, "cd lib; git -c user.name=T -c user.email=t@example.com commit -qam edit")
    assert_same(warm := copy_of(repo), repo, f"{STATUS}; cd lib; {STATUS}")
    assert (warm.path / "lib/built.o").exists()


def test_a_planted_repository_gets_no_program_run(repo, copy_of, tmp_path):
    inner = make_repository(repo / "inner", "echo a > a; echo '* filter=f diff=f' > .gitattributes")
    names = ["core.fsmonitor", "filter.f.clean", "filter.f.smudge", "diff.f.textconv", "gpg.program", "core.pager"]
    sh(inner, "git tag v1; git config log.showSignature true; touch a")
    sh(inner, "\n".join(f"git config {name} 'touch {tmp_path}/ran; cat'" for name in names))
    copy = copy_of(repo)
    assert round_trip(copy, repo, "echo b >> inner/a") == {"inner/a": "M"}
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="it needs Git LFS")
def test_lfs_files_come_whole_and_git_sees_no_change_in_them(repo, copy_of):
    sh(repo, "git lfs install --local; git lfs track '*.bin'; seq 9999 > art.bin; git add .; git commit -qm art")
    copy = copy_of(repo)
    assert contents(copy.path) == contents(repo)
    assert_same(copy, repo, STATUS)
    assert round_trip(copy, repo, "echo more >> art.bin") == {"art.bin": "M"}
    assert contents(copy.path) == contents(repo)


@pytest.mark.parametrize("kind", ["--sparse --filter=blob:none", "--sparse", "--filter=tree:0", "--depth=1"])
def test_a_sparse_partial_or_shallow_clone_is_copied_as_it_is_with_nothing_fetched(repo, copy_of, tmp_path, kind):
    sh(repo, "git tag v1; mkdir out; echo kiwi > out/o; echo new > a.txt; git add -A; git commit -qm out")
    sh(repo, "git config uploadpack.allowFilter true")
    sh(tmp_path, f"git clone -q {kind} 'file://{repo}' clone; mv '{repo}' away")
    sh(clone := tmp_path / "clone", "echo staged >> a.txt; git add a.txt; echo edit >> b.txt")
    copy = copy_of(clone)
    assert contents(copy.path) == contents(clone)
    assert_same(copy, clone, f"{STATUS}; git ls-files -t; git describe --tags --always; git log --oneline")
    if copy_of.place == "elsewhere" and "sparse" in kind:
        assert "kiwi" not in sh(copy.path, "git cat-file --batch --batch-all-objects | tr -cd a-z")
    commit = "echo c > c; git add -A; git -c user.name=T -c user.email=t@example.com commit -qm task"
    assert round_trip(copy, clone, commit) == {"c": "A"}


def test_a_folder_that_is_no_repository_is_copied_by_its_gitignore(tmp_path, copy_of):
    sh(tmp_path, "mkdir -p plain/{src,logs,.venv}; cd plain; echo a > src/a; touch .venv/x logs/1.log")
    sh(folder := tmp_path / "plain", "echo '*.log' > .gitignore")
    copy = copy_of(folder)
    assert sh(copy.path, "find . | sort").split() == [".", "./.gitignore", "./logs", "./src", "./src/a"]
    assert round_trip(copy, folder, "echo b >> src/a; touch logs/2.log") == {"src/a": "M"}
    assert sorted(os.listdir(folder)) == [".gitignore", ".venv", "logs", "src"]


def test_the_home_folder_is_not_taken_for_a_project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(PitasksError, match="all of your home"):
        taking.take(tmp_path, travels=False)


def test_a_state_folder_inside_the_project_is_left_out(repo, copy_of, monkeypatch):
    monkeypatch.setenv("PITASKS_HOME", str(repo / "state.d"))
    copy_of(repo).remove()
    assert set(contents(copy_of(repo).path)) == {"a.txt", "b.txt"}


def test_modes_are_the_disks_whatever_git_records(repo, copy_of):
    sh(repo, "git config core.fileMode false; echo s > script; chmod 755 script a.txt; chmod 600 b.txt")
    sh(repo, "mkdir -m 700 keys; echo k > keys/k; chmod 400 keys/k")
    assert_same(copy_of(repo), repo, f"{STATUS}; ls -ld * keys/k | cut -c-10")


def test_a_snapshot_survives_the_loss_of_objects_that_it_borrowed(repo, copy_of):
    sh(repo, "echo only staged > c; git add c")
    copy_of(repo).remove()
    sh(repo, "git reset -q; git gc -q --prune=now")
    assert contents(copy_of(repo, fresh=True).path) == contents(repo)
