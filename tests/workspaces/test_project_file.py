"""pitasks.toml, and the ignored files that a copy is given."""

import os
import re
from pathlib import Path

import pytest

import pitasks
from pitasks.workspaces.project_file import ProjectFile
from tests.parts import is_gone, until
from tests.parts import pitasks as command
from tests.schedules.parts import tick
from tests.workspaces.repos import make_repository, sh

SETTINGS = """setup = "echo ready; cp a.txt made; echo $FRUIT >> runs"
setup_inputs = ["a.*"]
exclude = ["made", "runs", "b.txt"]
[env]
FRUIT = "kiwi"
PLACE = "$PITASKS_WORKSPACE/$FRUITLESS"
"""


def trust(repo, text):
    (repo / "pitasks.toml").write_text(text)
    done = command("trust", cwd=repo)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_setup_runs_once_it_is_trusted_and_again_when_its_inputs_change(repo, session, shell_agent):
    def run(line="cat made runs", **options):
        return session.run(line, cwd=repo, workspace=True, **options).wait(30)

    (repo / "pitasks.toml").write_text(SETTINGS)
    with pytest.raises(pitasks.Refused, match=r"not trusted as it stands; .* `pitasks trust`"):
        run()
    assert "cp a.txt made" in trust(repo, SETTINGS)
    first = session.run("cat made runs; test ! -e b.txt", cwd=repo, workspace=True, ready="ready")
    result = first.wait_ready(30)
    assert (result.state, result.output, result.note) == ("completed", "one\nkiwi\n", "workspace: no files changed")
    assert first.logs().endswith("[set-up] ready\none\nkiwi\n")
    assert run().output == "one\nkiwi\n"
    assert run("false").note == "workspace: no files changed"  # What it excludes is not said to be lacking.
    (repo / "a.txt").write_text("uno\n")
    assert run().output == "uno\nkiwi\nkiwi\n"
    assert run('echo $FRUIT ${PLACE#"$PWD"}', env={"FRUIT": "fig"}).output == "fig /$FRUITLESS\n"
    agent = session.agent(shell_agent, "cat made; echo $FRUIT", cwd=repo, workspace=True)
    assert agent.wait(30).output.split() == ["uno", "kiwi"]

    schedule = session.schedules.add("cat made", cwd=repo, every="1h", workspace=True)
    (repo / "a.txt").write_text("eins\n")
    assert session.task(tick(session.broker, schedule.id).last_task).wait(30).output == "eins\n"
    (repo / "pitasks.toml").write_text(SETTINGS.replace("kiwi", "plum"))
    assert "not trusted" in tick(session.broker, schedule.id).error


def test_a_setup_that_fails_or_is_stopped_ends_the_task_before_its_command(repo, session, tmp_path):
    def launch():
        return session.run(f"touch {tmp_path}/ran", cwd=repo, workspace=True)

    trust(repo, 'setup = "echo error: no lime; echo giving up; exit 3"')
    result = launch().wait(30)
    assert (result.state, result.exit_code, result.output) == ("failed", None, "error: no lime\ngiving up\n")
    assert result.error.endswith("the setup in pitasks.toml failed: error: no lime (exit 3)")

    trust(repo, 'setup = "true"\nsetup_inputs = ["c.txt"]')
    assert "'c.txt', in the `setup_inputs` of pitasks.toml, matches no file" in launch().wait(30).error

    trust(repo, 'setup = "setsid sleep 600 & echo pid $!; wait"')
    task = launch()
    pid = int(until(lambda: re.search(r"pid (\d+)", task.logs()))[1])
    task.kill()
    assert (result := task.wait(30)).state == "killed" and "during its set-up" in result.note
    assert is_gone(pid) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('includes = ["a"]', "unknown field `includes`; the keys are setup,"),
        ('include = ".env"', r'\$.include.*a list as \["x"\]'),
        ('[env]\nA = "1"\nsetup = "make"', "`setup` comes after .env."),
        ("setup = “make”", "not valid TOML.*straight quotes"),
        ('setup_inputs = ["a"]', "no `setup`"),
        ('outputs = ["../a"]', "names nothing inside the project"),
        ('[env]\n"A B" = "1"', "can't be a variable's name"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    (tmp_path / "pitasks.toml").write_text(text)
    with pytest.raises(pitasks.BadInput, match=f"pitasks.toml: .*{cause}"):
        ProjectFile(tmp_path)


def test_the_file_may_be_saved_as_windows_does(tmp_path):
    (tmp_path / "pitasks.toml").write_text('setup = """\nmake\nmake deps"""\n', "utf-8-sig", newline="\r\n")
    assert ProjectFile(tmp_path).settings.setup == "make\nmake deps"
    (tmp_path / "pitasks.toml").write_text('setup = "make"', "utf-16")
    with pytest.raises(pitasks.BadInput, match="not in UTF-8"):
        ProjectFile(tmp_path)


@pytest.fixture
def secretive(tmp_path):
    repo = make_repository(tmp_path / "shop", "printf '.env\ndata/\n*.key\n__pycache__\n' > .gitignore; touch a.txt")
    sh(repo, "echo tangerine > ../real; ln -s ../real .env; mkdir -p data/deep __pycache__; touch __pycache__/a a.key")
    sh(repo, "printf '#!/bin/sh\necho rows\n' > 'data/deep/a b'; chmod +x data/deep/*; echo new > new.txt")
    return repo


@pytest.mark.parametrize("place", ["here", "pool"])
def test_included_files_are_in_the_copy_and_nowhere_else(secretive, launcher, start_worker, machine, server, place):
    def run(line, **options):
        task = launcher.run(line, workspace=True, on=place, **{"cwd": secretive} | options)
        return task.wait(30), task

    machine("big") if place == "pool" else start_worker()
    result, _ = run("echo 144 skipped")
    assert "its copy lacks the ignored '.env', 'a.key', 'data/', which --include brings" in result.note
    assert "lacks" not in run("echo 3 passed, 0 skipped")[0].note

    (secretive / ".worktreeinclude").write_text("# secrets\n.env\n*.txt\nnowhere\n", "utf-8-sig", newline="\r\n")
    line = "deep/a\\ b; cd ..; tr a-z A-Z < .env; echo more >> new.txt; : > .gitignore; git add -A"
    result, task = run(line, cwd=secretive / "data", include="./deep/*")
    assert result.output == "rows\nTANGERINE\n"
    assert re.findall(r"^diff --git a/(\S+)", task.patch().decode(), re.M) == [".gitignore", "new.txt"]
    sh(secretive, "! git cat-file --batch-all-objects --batch | grep -a tangerine")

    (secretive / "a.key").write_bytes(large := os.urandom(3 * 2**20))
    assert run("git hash-object a.key", include="*.key")[0].output == sh(secretive, "git hash-object a.key")
    stored = b"".join(path.read_bytes() for path in Path(server.folder).rglob("*.aof"))
    assert b"a.key" in stored and large[5000:5050] not in stored
    until(lambda: not launcher.broker.call("KEYS", "pitasks:pack:*"), "Redis to drop them")

    (secretive / ".worktreeinclude").unlink()
    assert run("find . -name .env -o -name 'a b'")[0].output == ""
    with pytest.raises(pitasks.BadInput, match="no untracked file matches 'dta/"):
        run("true", include=["dta/*"])
    with pytest.raises(pitasks.BadInput, match="--include is for a task in a workspace"):
        launcher.run("true", include=[".env"])


def test_a_link_in_a_warm_copy_or_among_the_includes_leads_a_sandboxed_task_nowhere(secretive, session, tmp_path):
    def run(line, **options):
        return session.run(line, cwd=secretive, workspace=True, sandbox="workspace", **options).wait(30)

    (outside := tmp_path / "outside").mkdir()
    assert run(f"mkdir data; ln -s {outside} data/deep").ok
    assert run("readlink .env; ls data/deep", include=[".env", "data"]).output == "../real\na b\n"
    assert os.listdir(outside) == []
