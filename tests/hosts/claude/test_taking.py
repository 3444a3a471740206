"""Applying a patch and fetching outputs, under the real Claude Code."""

import pytest

from tests.hosts.claude.turns import ASKING, UNATTENDED, run, unattended
from tests.hosts.script import Call
from tests.workspaces.repos import sh

pytestmark = pytest.mark.hosts


def test_what_is_taken_needs_a_rule_and_keeps_to_those_on_files(programs, model):
    sh(programs.project, "git init -q")
    rules = (*ASKING, "--disallowedTools", "Edit(./closed)", "--allowedTools", "Bash(python3:*)")

    def turn(*more_rules):
        line = """python3 -c '[open(name, "w") for name in ("open", "closed")]'"""
        takes = [Call("bg_take", {"id": "it", "action": action}) for action in ("apply", "get")]
        calls = [run(line, workspace=True, name="it", output=["open"]), *takes]
        return [end.text for end in unattended(programs, model, calls, *rules, *more_rules)[1:]]

    assert UNATTENDED in turn()[1] and not (programs.project / "open").exists()
    applied, got = turn("Bash(pitasks:*)")
    assert "rules forbid" in applied and "Got 1 file" in got
    assert [(programs.project / name).exists() for name in ("open", "closed")] == [True, False]
