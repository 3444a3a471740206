import os

import pytest

from tests.workspaces.repos import make_repository


@pytest.fixture(autouse=True)
def plain_git(monkeypatch, tmp_path):
    """Whoever runs the tests has git settings of their own."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)


@pytest.fixture
def repo(tmp_path, plain_git):
    return make_repository(tmp_path / "my project")
