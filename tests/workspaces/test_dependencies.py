"""A copy gets the launcher's dependencies, and never the launcher's own code."""

import os
import shutil
import subprocess
import sys
import time
import zlib

import pytest

from pitasks.workspaces.project import Project
from pitasks.workspaces.setup import finding, python
from tests.parts import BIN, pitasks
from tests.workspaces.packages import add_node_packages, make_python_project
from tests.workspaces.repos import make_repository, sh

IMPORT = "python -c 'import basket'"
BREAK = "echo 'print(\"broken\")' > src/basket.py"


@pytest.fixture
def basket(tmp_path, monkeypatch):
    """Its virtualenv is active, and PATH has no other."""
    (tools := tmp_path / "tools").mkdir()
    (tools / "uv").symlink_to(BIN / "uv")
    monkeypatch.setenv("PATH", f"{tools}:{sys.base_prefix}/bin:{os.defpath}")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    folder = make_python_project(tmp_path / "basket", tmp_path / "wheels")
    monkeypatch.setenv("VIRTUAL_ENV", f"{folder}/.venv")
    monkeypatch.setenv("PATH", f"{folder}/.venv/bin:{os.environ['PATH']}")
    monkeypatch.chdir(folder)
    return folder


def run(launcher, command, **options):
    """The result, and whether there was any set-up."""
    task = launcher.run(command, workspace=True, **options)
    return task.wait(60), "[set-up]" in task.logs()


@pytest.mark.parametrize("place", ["here", "pool"])
def test_a_copy_has_the_launchers_versions_and_its_own_code(basket, launcher, start_worker, machine, place):
    machine("big") if place == "pool" else start_worker()
    done = pitasks("run", "--wait", "--workspace", "--on", place, "--", IMPORT)
    assert (done.stdout, done.returncode) == ("whole 1\n", 0)
    assert "[set-up] $ uv venv" in done.stderr and "no files changed" in done.stderr

    result, was_set_up = run(launcher, f"{BREAK}; {IMPORT}", on=place)
    assert (result.output, was_set_up) == ("broken\n", False)
    assert "1 file changed" in result.note
    result, _ = run(launcher, [basket / ".venv/bin/python", "-c", "import sys; print(sys.prefix)"], on=place)
    assert result.output.endswith("/.venv\n") and str(basket) not in result.output

    sh(basket, "uv pip install -q -r requirements.txt kiwi==2")
    result, was_set_up = run(launcher, f"{IMPORT}; uv pip uninstall -q kiwi", on=place)
    assert (result.output, was_set_up) == ("whole 2\n", True)
    result, was_set_up = run(launcher, IMPORT, on=place)  # What the last task did to it is undone.
    assert (result.output, was_set_up) == ("whole 2\n", True)
    assert sh(basket, IMPORT) == "whole 2\n"


def test_after_a_failed_set_up_the_command_runs_without_the_launchers_virtualenv(basket, session, tmp_path):
    (tmp_path / "wheels").rename(tmp_path / "away")
    (tmp_path / "wheels").mkdir()
    result, _ = run(session, f'echo "[$VIRTUAL_ENV]" $PATH; test ! -e .venv && ! {IMPORT} 2> /dev/null')
    assert result.ok and result.output.startswith("[] ") and str(basket) not in result.output
    assert "it ran with no .venv, as its set-up failed" in result.note and "kiwi" in result.note
    shutil.copytree(tmp_path / "away", tmp_path / "wheels", dirs_exist_ok=True)
    assert run(session, IMPORT)[0].output == "whole 1\n"


def test_a_virtualenv_that_is_kept_elsewhere_is_followed_too(basket, session, tmp_path, monkeypatch):
    (basket / ".venv").rename(elsewhere := tmp_path / "envs")
    monkeypatch.setenv("VIRTUAL_ENV", str(elsewhere))
    monkeypatch.setenv("PATH", f"{elsewhere}/bin:{os.environ['PATH']}")
    result, was_set_up = run(session, f"{BREAK}; {IMPORT}; echo $PATH")
    assert was_set_up and result.output.startswith("broken\n") and str(elsewhere) not in result.output


FINDER = """import sys
from importlib.util import spec_from_file_location
class Finder:
    find_spec = staticmethod(lambda name, *_: spec_from_file_location(name, {!r}) if name == "basket" else None)
sys.meta_path.append(Finder)
"""


def test_an_interpreter_that_has_no_copy_still_imports_from_the_copy(basket, session, tmp_path, monkeypatch):
    (basket / ".venv").rename(other := tmp_path / "conda")
    monkeypatch.delenv("VIRTUAL_ENV")
    [site] = python.site_packages(other)
    (site / "sitecustomize.py").write_text("print('customised')")
    line = f"{BREAK}; {other}/bin/{IMPORT}; rm src/basket.py; {other}/bin/{IMPORT} 2>&1 | tail -1"
    expected = "customised\nbroken\nModuleNotFoundError: No module named 'basket'\n"
    assert run(session, line)[0].output == expected
    (site / "__editable___finder.py").write_text(FINDER.format(f"{basket}/src/basket.py"))
    (site / "basket.pth").write_text("import __editable___finder\n")
    assert sh(basket, f"{other}/bin/{IMPORT}") == "customised\nwhole 1\n"
    assert run(session, line)[0].output == expected


def test_set_up_is_held_to_the_tasks_sandbox(basket, session, tmp_path):
    with open("backend.py", "a") as backend:
        backend.write(f"import os\nos.system('touch {tmp_path}/marker')\n")
    result, was_set_up = run(session, f"{IMPORT}; touch new", sandbox="read-only", network=False)
    assert was_set_up and result.output.startswith("whole 1\n") and "Read-only" in result.output
    assert not (tmp_path / "marker").exists()
    assert run(session, "true")[1] and (tmp_path / "marker").exists()


def test_node_modules_follow_from_a_lock_file_that_git_ignores(repo, launcher, machine, tmp_path):
    add_node_packages(repo, tmp_path / "tarballs")
    worker = machine("big")
    result, was_set_up = run(launcher, "kiwi; test ! -e package-lock.json", cwd=repo, on="pool")
    assert was_set_up and result.ok and result.output.startswith(f"kiwi in {worker.home}")
    assert result.note == "workspace: no files changed"
    assert run(launcher, "kiwi", cwd=repo, on="pool")[1] is False


def make_virtualenv(folder, packages):
    """Only what the launcher reads of one."""
    site = folder / "lib/python3.13/site-packages"
    site.mkdir(parents=True)
    (folder / "pyvenv.cfg").write_text("home = /usr/bin\nversion = 3.13.1\n")
    for name, (needs, origin) in packages.items():
        (info := site / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Version: 1.0\n" + "".join(f"Requires-Dist: {one}\n" for one in needs))
        if origin:
            (info / "direct_url.json").write_text(origin)
    for path in (site, folder / "pyvenv.cfg"):
        os.utime(path, (time.time() - 60,) * 2)


def test_what_only_the_launchers_system_needs_is_not_asked_of_another(tmp_path):
    only_here = f"; sys_platform == '{sys.platform}'"
    packages = {
        "kernel": ([f"nap{only_here}", f"shared{only_here}", "pty; sys_platform != 'win32'"], None),
        "nap": (["cocoa>=1", "shared"], None),
        **dict.fromkeys(["cocoa", "shared", "pty"], ([], None)),
        "tool": (["shared"], '{"url": "https://example.com/t.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}'),
        "own": ([], f'{{"url": "{tmp_path.as_uri()}/repo/lib%20s", "dir_info": {{}}}}'),
        "beside": ([], '{"url": "file:///no/such/folder", "dir_info": {"editable": true}}'),
    }
    make_virtualenv((repo := make_repository(tmp_path / "repo", "mkdir 'lib s'; touch a")) / "env", packages)
    [found] = finding.find(Project.around(repo), b"", travels=True).installations
    kept, left_out = python.without_absent(zlib.decompress(found.files["env/requirements.txt"]))
    assert left_out == ["/no/such/folder"]
    assert kept.decode().replace(" ;", ";").splitlines() == [
        "-e './lib s'",
        f"cocoa==1.0{only_here}",
        "kernel==1.0",
        f"nap==1.0{only_here}",
        "pty==1.0",
        "shared==1.0",
        "tool @ git+https://example.com/t.git@abc",
    ]


def test_a_launch_reads_nothing_of_a_virtualenv_that_has_not_changed(repo, monkeypatch):
    make_virtualenv(repo / ".venv", {f"package{number}": ([], None) for number in range(50)})
    make_virtualenv(repo / "backend", {})
    (repo / "backend/app.py").touch()
    first = finding.find(Project.around(repo), b"", travels=True)
    assert first.leave_out == ["/.venv"]
    looked_at, stat = [], os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path, **how: looked_at.append(path) or stat(path, **how))
        patch.setattr(subprocess, "Popen", None)
        assert finding.find(Project.around(repo), b"", travels=True) == first
    assert len(looked_at) < 20
    shutil.rmtree(repo / ".venv/lib/python3.13/site-packages/package7-1.0.dist-info")
    assert finding.find(Project.around(repo), b"", travels=True) != first
