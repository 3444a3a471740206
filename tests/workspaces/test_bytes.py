"""A task and `apply` together leave the bytes that the same line leaves in the user's own shell."""

import json
import os
import shutil
import zlib

import pytest

from pitasks.broker import keys
from pitasks.workspaces.diffs import Conflict
from tests.workspaces.repos import contents, git_state, make_repository, sh

MIXED = b"one\r\nOUT 1\ntwo\r\n$Id: mine $\nthree \t\r\nfour\nfive\r\nsix"
STRIP = "git config filter.f.clean 'grep -v ^OUT'; git config filter.f.smudge cat"
ROT13 = "git config filter.f.clean 'tr a-z n-za-m'; git config filter.f.smudge 'tr a-z n-za-m'"
ATTRIBUTES = ["text", "text=auto", "eol=crlf", "eol=lf", "crlf", "ident", "filter=f", "-diff", "merge=union"]
SETTINGS = {
    "input": f"git config core.autocrlf input; git config core.safecrlf true; {STRIP}",
    "true": f"git config core.autocrlf true; git config apply.whitespace fix; {ROT13}",
    "false": f"git config core.autocrlf false; git config core.eol crlf; git config core.fileMode false; {STRIP}",
}
EDIT = r"""perl -pi -e 's/two/2 /' */old */loose; perl -pi -e 's/t\0w\0o/2\0 \0 /' wide/text
for d in [0-9]; do printf 'OUT\r\nnew $Id$\n' > $d/new; printf 'lf\n' > $d/lf; printf 'crlf\r\n' > $d/ends; done"""


def converting_repository(folder, settings):
    """Has a folder of files for each attribute, and one with none."""
    repo = make_repository(folder, f"{settings}; touch first")
    for number, attribute in enumerate(["", *ATTRIBUTES]):
        (repo / str(number)).mkdir()
        for name, content in {"old": MIXED, "ends": b"crlf\n", ".gitattributes": f"[!.]* {attribute}".encode()}.items():
            (repo / str(number) / name).write_bytes(content)
    (repo / "wide").mkdir()
    (repo / "wide/.gitattributes").write_text("text working-tree-encoding=UTF-16\n")
    (repo / "wide/text").write_bytes(b"\xfe\xff" + "one\ntwo\n".encode("utf-16-be"))
    # Files that git has seen, and that are old enough for it to trust their times.
    sh(repo, "touch -t 202001010000 */*; git -c core.safecrlf=false add -A 2>&1; git commit -qm files")
    sh(repo, "for d in [0-9]; do cp $d/old $d/loose; done")
    return repo


@pytest.mark.parametrize("place", ["here", "big"])
@pytest.mark.parametrize("settings", SETTINGS)
def test_git_converts_no_file_on_the_way_out_or_back(launcher, machine, start_worker, tmp_path, settings, place):
    start_worker() if place == "here" else machine(place)
    repo = converting_repository(tmp_path / "repo", SETTINGS[settings])
    before, expected = git_state(repo), shutil.copytree(repo, tmp_path / "expected")
    task = launcher.run(f"cp -R . {tmp_path}/seen; {EDIT}", cwd=repo, on=place, workspace=True)
    assert task.wait(60).ok
    assert contents(tmp_path / "seen") == contents(repo)
    sh(expected, EDIT)
    for folder in (repo, expected):
        sh(folder, r"perl -pi -e 's/five/OUT mine\n5/' */old")
    task.apply(repo)
    assert contents(repo) == contents(expected)
    assert (task.apply(repo), git_state(repo)) == ({}, before)


def finished(session, repo, line):
    task = session.run(line, cwd=repo, workspace=True)
    assert task.wait(60).ok
    return task


def test_an_edit_that_git_would_not_see_still_conflicts(session, repo):
    sh(repo, f"{STRIP}; echo '* filter=f merge=union' > .git/info/attributes; printf 'cell\\nOUT 1\\n' > a.txt")
    task = finished(session, repo, "printf 'cell\\nOUT 2\\n' > a.txt; echo c > c")
    (repo / "a.txt").write_text("cell\nOUT mine\n")
    before = contents(repo)
    with pytest.raises(Conflict, match=r"both changed 'a\.txt'"):
        task.apply(repo)
    assert contents(repo) == before


def test_git_status_in_a_copy_overlooks_line_ends_as_it_does_at_home(launcher, machine, start_worker, repo):
    start_worker(), machine("big")
    sh(repo, "git config core.autocrlf true; rm a.txt; git checkout -q a.txt")
    for place in ("here", "big"):
        task = launcher.run("git status --short; wc -c < a.txt", cwd=repo, on=place, workspace=True)
        assert task.wait(60).output.split() == ["5"]


def test_a_file_keeps_the_permissions_that_the_task_left_alone(session, repo):
    sh(repo, "echo c > c; echo d > d; chmod 600 a.txt; chmod 640 b.txt; chmod 444 c; chmod 750 d")
    finished(session, repo, "echo x >> a.txt; chmod +x b.txt; echo x >> c; chmod -x d").apply(repo)
    assert [os.stat(repo / name).st_mode & 0o777 for name in ("a.txt", "b.txt", "c", "d")] == [
        0o600,
        0o750,
        0o444,
        0o640,
    ]


def test_another_clone_takes_a_patch_whose_starting_point_it_never_had(session, repo, tmp_path):
    sh(repo, "seq 20 > a.txt; git commit -qam long; git clone -q --no-local . ../clone; echo 21 >> a.txt")
    task = finished(session, repo, "perl -pi -e 's/^2$/two/' a.txt")
    assert [task.apply(tmp_path / "clone") for _ in range(2)] == [{"a.txt": "M"}, {}]
    assert (tmp_path / "clone/a.txt").read_text().split() == ["1", "two", *map(str, range(3, 21))]


def with_format_1_patch(session, server, repo, line):
    """A task whose patch is as format 1 stored it: between what git makes of the files, in a fresh checkout."""
    task = finished(session, repo, "true")
    sh(repo, "git add -A 2>&1; git commit -qm launch; git worktree add --detach ../copy")
    patch = sh(repo.parent / "copy", f"{line}; git add -A 2>/dev/null; git diff --cached --binary --full-index")
    stored = ("summary", json.dumps({"files": 1}), "count", 1, 0, zlib.compress(patch.encode()))
    server.call("HSET", keys.PATCH + task.id, *stored)
    return task


@pytest.mark.parametrize("autocrlf", ["input", "true"])
def test_a_format_1_patch_changes_only_its_own_lines(session, server, repo, autocrlf):
    sh(repo, f"{STRIP}; git config core.autocrlf {autocrlf}")
    (repo / ".gitattributes").write_text("nb filter=f ident\n*.bat eol=crlf\n")
    (repo / "nb").write_bytes(MIXED)
    line = r"perl -pi -e 's/two/2/; s/(four)(\s+)/$1$2extra$2/' nb; printf 'x\r\n' > new.bat"
    task = with_format_1_patch(session, server, repo, line)
    (repo / "nb").write_bytes(MIXED.replace(b"six", b"mine"))
    assert task.apply(repo) == {"nb": "M", "new.bat": "A"}
    assert (repo / "nb").read_bytes() == b"one\r\nOUT 1\n2\r\n$Id: mine $\nthree \t\r\nfour\nextra\nfive\r\nmine"
    assert ((repo / "new.bat").read_bytes(), task.apply(repo)) == (b"x\r\n", {})


def test_a_format_1_patch_that_would_erase_filtered_lines_changes_nothing(session, server, repo):
    sh(repo, f"{STRIP}; echo 'nb filter=f' > .gitattributes; printf 'one\\nOUT\\ntwo\\n' > nb")
    task, before = with_format_1_patch(session, server, repo, "echo all > nb; echo c > c"), contents(repo)
    with pytest.raises(Conflict, match="'nb' that git's filters hid"):
        task.apply(repo)
    assert contents(repo) == before
