import os

import pytest

import pitasks
from tests.workspaces.repos import make_repository


@pytest.fixture(autouse=True)
def plain_git(monkeypatch, tmp_path):
    """Whoever runs the tests has git settings of their own."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)


@pytest.fixture
def repo(tmp_path, plain_git):
    return make_repository(tmp_path / "my project")


@pytest.fixture
def launcher(server):
    with pitasks.Session() as opened:
        yield opened


@pytest.fixture
def machine(start_worker, tmp_path):
    """Starts a worker of the queue `pool`, with an identity and a state folder of its own."""

    def start(name, *arguments):
        worker = start_worker("pool", *arguments, env={"PITASKS_MACHINE": name, "PITASKS_HOME": str(tmp_path / name)})
        worker.home = tmp_path / name
        return worker

    return start
