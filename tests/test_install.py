"""The package as a user gets it: outside the checkout, and with no Redis on PATH."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]
ROOT = Path(__file__).parents[1]


def from_git(folder):
    return f"git+{ROOT.as_uri()}"


def from_wheel(folder):
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source], check=True)
    shutil.rmtree(source)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_the_first_command_runs_a_task(package, tmp_path, home):
    programs = tmp_path / "env" / "bin"
    venv.create(programs.parent, with_pip=True)
    subprocess.run([programs / "pip", "install", "-q", package(tmp_path)], check=True)
    assert not {"broker", "cli", "client", "tests", "workers"} & set(os.listdir(*programs.parent.glob("lib/*/site-*")))

    def pitasks(*arguments):
        env = {"PATH": str(programs), "PITASKS_HOME": str(home)}
        return subprocess.run(["pitasks", *arguments], env=env, cwd=tmp_path, capture_output=True, text=True)

    done = pitasks("run", "--wait", "--", "echo hi; exit 3")
    assert (done.stdout, done.returncode) == ("hi\n", 3)
    assert pitasks("down").returncode == 0
