import pytest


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
