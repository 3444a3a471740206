"""A workspace's set-up, under the real Codex."""

import pytest

from tests.hosts.codex.client import CodexClient, ours
from tests.workspaces.packages import add_node_packages

pytestmark = pytest.mark.hosts


def test_set_up_asks_to_leave_the_sandbox_once_and_a_no_leaves_it_out(programs, model, tmp_path):
    add_node_packages(programs.project, tmp_path / "tarballs")
    with CodexClient(programs, model) as codex:
        declined = codex.call(ours("kiwi", workspace=True))
        assert "it ran with no node_modules, as it was not allowed: the user said no" in declined
        assert "outside its sandbox" in codex.asked[0] and "npm install" in codex.asked[0]
        codex.agrees = True
        for options, questions in (({}, 1), ({"fresh": True}, 0)):
            assert "kiwi in" in codex.call(ours("kiwi", workspace=True, **options))
            assert len(codex.asked) == questions
        assert "kiwi in" in codex.call(ours("kiwi", workspace=True, unsandboxed=True))
