"""Real projects from the registries give the same test counts on a worker that can't see them, with no settings."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from pitasks.broker import fleet
from tests.parts import BIN, pitasks, until
from tests.workspaces.repos import make_repository, sh

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PYTHON = f"""{BIN}/pip download -q --no-deps --no-binary markupsafe markupsafe==3.0.2 -d ..
tar xf ../[mM]arkup[sS]afe-*.tar.gz --strip-components 1; printf '*.so\n*.egg-info\n__pycache__\n' > .gitignore"""
NODE = """npm pack -s minimist@1.2.8 --pack-destination ..; tar xf ../minimist-*.tgz --strip-components 1
npm pkg delete devDependencies scripts; npm pkg set 'scripts.test=tape test/*.js'; echo node_modules > .gitignore"""
PIP = f"{sys.executable} -m venv .venv; .venv/bin/pip install -q -e . pytest==8.3.3"


@pytest.fixture
def hidden(server, tmp_path):
    """A folder that is empty for the worker `big`."""
    if not shutil.which("bwrap"):
        pytest.skip("hiding a folder takes bubblewrap")
    (folder := tmp_path / "laptop").mkdir()
    variables = {"PITASKS_MACHINE": "big", "PITASKS_HOME": str(tmp_path / "big")}
    apart = ["bwrap", "--die-with-parent", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc"]
    with subprocess.Popen([*apart, "--tmpfs", folder, BIN / "pitasks-worker"], env=os.environ | variables) as worker:
        until(lambda: fleet.list_workers(server.broker), "the worker")
        yield folder
        worker.kill()


@pytest.mark.parametrize(
    ("fetch", "install", "line", "counts"),
    [
        pytest.param(PYTHON, PIP, "pytest", r"\d+ (?:passed|failed|skipped)", id="pip"),
        pytest.param(NODE, "npm install -s -D tape@5", "npm test", r"# (?:tests|pass|fail) +\d+", id="npm"),
    ],
)
def test_the_counts_are_the_launchers(hidden, fetch, install, line, counts):
    project = make_repository(hidden / "project", fetch)
    at_home = re.findall(counts, sh(project, f"{install}; PATH=.venv/bin:$PATH {line}"))
    runs = [pitasks("run", "--wait", "--on", "big", "--workspace", line, cwd=project, timeout=280) for _ in range(2)]
    assert at_home and [re.findall(counts, done.stdout) for done in runs] == [at_home] * 2
    assert ["[set-up]" in done.stderr for done in runs] == [True, False]
