"""A workspace's set-up, under the real Claude Code."""

import pytest

from tests.hosts.claude.turns import ASKING, run, unattended
from tests.workspaces.packages import add_node_packages

pytestmark = pytest.mark.hosts


def test_set_up_needs_a_rule_of_its_own(programs, model, tmp_path):
    add_node_packages(programs.project, tmp_path / "tarballs")
    calls, rule = [run("kiwi", workspace=True)], ("--allowedTools", "Bash(kiwi)")
    [refused] = unattended(programs, model, calls, *ASKING, *rule)
    assert "exit code 127; it ran with no node_modules, as it was not allowed" in refused.text
    [allowed] = unattended(programs, model, calls, *ASKING, *rule, "Bash(npm install:*)")
    assert "kiwi in" in allowed.text
