"""Applying a patch and fetching outputs, under the real Codex."""

import pytest

from tests.hosts.codex.client import CodexClient, ours
from tests.hosts.script import Call
from tests.workspaces.repos import sh

pytestmark = pytest.mark.hosts


def test_what_is_taken_stays_within_the_sandbox(programs, model):
    sh(programs.project, "git init -q")
    with CodexClient(programs, model) as codex:
        assert "bg_take" in codex.call(ours("touch made", workspace=True, name="it", output=["made"]))
        refused = codex.call(Call("bg_take", {"id": "it", "action": "get", "to": ".git/elsewhere"}))
        assert "sandbox does not let you write" in refused
        assert "A made" in codex.call(Call("bg_take", {"id": "it", "action": "apply"}))
        assert codex.asked == []
    assert [(programs.project / name).exists() for name in ("made", ".git/elsewhere")] == [True, False]
