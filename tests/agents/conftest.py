import json

import pytest

from tests.parts import BIN


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """A user's home and a project, with no definitions yet."""
    home, project = tmp_path / "user", tmp_path / "project"
    home.mkdir(exist_ok=True)
    project.mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(home))
    for name in ("PI_CODING_AGENT_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    return home, project


@pytest.fixture
def project(folders, monkeypatch):
    monkeypatch.chdir(folders[1])
    return folders[1]


@pytest.fixture
def define(folders, project, monkeypatch):
    """`define("name", "cat")` gives the user a `command` agent. Its command finds this `pitasks` and this Python."""
    monkeypatch.setenv("PATH", f"{BIN}:/usr/bin:/bin")

    def write(name, command, body="Be brief."):
        path = folders[0] / ".pi" / "agent" / "agents" / f"{name}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"---\nname: {name}\ncommand: {json.dumps(command)}\n---\n{body}\n")
        return name

    return write
