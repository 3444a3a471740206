"""A real project's tests, sharded over two other machines."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.cli.commands import data
from tests.parts import pitasks
from tests.workspaces.repos import make_repository

pytestmark = pytest.mark.slow


def test_shards_give_one_verdict_and_a_rerun_runs_only_the_one_that_failed(server, start_worker, tmp_path):
    download = ["download", "--quiet", "--no-deps", "--no-binary", "toolz", "toolz==1.0.0"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with tarfile.open("toolz-1.0.0.tar.gz") as archive:
        archive.extractall(filter="data")
    project = make_repository(tmp_path / "toolz", f"cp -R {Path.cwd()}/toolz-1.0.0/. .; echo __pycache__ > .gitignore")
    for name in ("east", "west"):
        start_worker("pool", "--slots", 1, env={"PITASKS_MACHINE": name, "PITASKS_HOME": str(tmp_path / name)})
    source = project / "toolz" / "recipes.py"
    sound = source.read_text()
    source.write_text(sound.replace("return frequencies(map(key, seq))", "return {}"))

    files = "ls toolz/tests/test_{dicttoolz,itertoolz,recipes,serialization,signatures,utils}.py"
    line = f"{sys.executable} -m pytest -q -p no:cacheprovider $({files} | awk 'NR % {{total}} == {{}} - 1')"
    where = {"cwd": project, "timeout": 110}
    first = pitasks("map", "--session=s", "--wait", "--shards", 4, "--workspace", "--on", "pool", "--", line, **where)
    id = re.search(r"Map (\w+)", first.stderr)[1]
    assert (first.returncode, "3 of 4 items completed, 1 failed" in first.stderr) == (1, True)
    assert "test_recipes.py::test_countby" in pitasks("show", id).stdout
    assert {item["host"] for item in data("ps", "--map", id)} == {"east", "west"}

    source.write_text(sound)
    again = data("rerun", "--session=s", id, "--failed", "--wait", **where)
    assert [(item["name"], item["outcome"]["reason"]) for item in data("ps", "--map", again["id"])] == [
        ("4", "completed")
    ]
    assert [row["id"] for row in data("ps", "--session=s")] == [id, again["id"]]
    assert server.call("KEYS", "pitasks:task-packs:*") == []
