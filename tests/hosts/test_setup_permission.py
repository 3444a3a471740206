"""A workspace's set-up gets a verdict of its own from a model's host."""

import os
import re

import pytest
from mcp import types

from pitasks.hosts.rules import HostRules, Ruling
from pitasks.hosts.tools.calls import AsksAboutSetup, Call
from pitasks.hosts.tools.table import call_tool
from pitasks.records.sandbox import Sandbox
from tests.hosts.mcp_client import McpClient
from tests.parts import BIN, pitasks
from tests.workspaces.repos import make_repository

# Stands in for the installer, and tells which network it has.
NPM = """#!/bin/sh
mkdir node_modules; readlink /proc/self/ns/net > node_modules/network; echo {} > node_modules/.package-lock.json
"""


class Rules(HostRules):
    def __init__(self, on_npm="allow", sandbox=None):
        self.asked, self._on_npm, self._sandbox = [], on_npm, sandbox

    def sandbox(self):
        return self._sandbox

    def forbids(self, line):
        return Ruling("deny", "a rule") if self._on_npm == "deny" else Ruling("allow")

    def on_command(self, line, *, unsandboxed):
        self.asked.append((line, unsandboxed))
        action = self._on_npm if "npm" in line else "allow"
        return Ruling("ask" if unsandboxed and action == "allow" else action, "a rule", unsandboxed)


@pytest.fixture
def use(tmp_path, monkeypatch, session):
    (tmp_path / "npm").write_text(NPM)
    (tmp_path / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    repo = make_repository(tmp_path / "shop", "echo node_modules > .gitignore; echo {} > package.json; ../npm")

    def call(rules, tool="bg_run", circumstances=None, **arguments):
        arguments = arguments or {"command": "cat node_modules/network; readlink /proc/self/ns/net"}
        given = Call(session=session, cwd=str(repo), rules=rules, **circumstances or {})
        reply = call_tool(tool, {"workspace": True, "wait": True, **arguments}, given)
        if reply.waiting:
            reply.waiting.close(reply.results)
        return reply.text

    call.repo = repo
    return call


def test_a_set_up_that_is_refused_is_left_out_and_a_yes_is_asked_for_once(use, shell_agent):
    lacking = "it ran with no node_modules, as it was not allowed: "
    assert f"{lacking}the user's rules forbid it (a rule)" in use(Rules("deny"))
    assert f"{lacking}nobody is here to confirm it" in use(Rules("ask"), "subagent", agent=shell_agent, task="true")
    with pytest.raises(AsksAboutSetup, match=r"Allow this set-up.*\n\nnpm install"):
        use(Rules("ask"), circumstances={"can_ask": True, "confirmed": True})
    declined = use(Rules("ask"), circumstances={"can_ask": True, "allows_setup": False})
    assert f"{lacking}the user said no" in declined and "No such file" in declined

    made = {"command": "ls node_modules", "fresh": True}
    assert "exit code 0" in use(Rules("ask"), circumstances={"can_ask": True, "allows_setup": True}, **made)
    assert "exit code 0" in use(Rules("ask"), circumstances={"can_ask": True}, **made)
    assert "rules forbid it" in use(Rules("deny"), fresh=True, command="true")


@pytest.mark.skipif(not os.path.exists("/proc/self/ns/net"), reason="it compares Linux's namespaces")
def test_only_the_set_up_gets_the_network_that_it_was_allowed(use):
    rules, ours = Rules(sandbox=Sandbox(writable=(str(use.repo),))), os.readlink("/proc/self/ns/net")
    assert "nobody is here to confirm it" in use(rules)
    assert [unsandboxed for _, unsandboxed in rules.asked] == [False, True]
    set_ups, commands = use(rules, circumstances={"can_ask": True, "allows_setup": True}).splitlines()[2:4]
    assert set_ups == ours != commands


def test_a_projects_own_setup_is_judged_too_and_a_refusal_stops_the_launch(use):
    (use.repo / "pitasks.toml").write_text('dependencies = false\nsetup = "npm ci"\n[env]\nA = "b"\n')
    assert "ask the user to read it and run `pitasks trust`" in use(Rules())
    assert pitasks("trust", cwd=use.repo).returncode == 0
    assert use(rules := Rules("deny")).startswith("Error: the `setup` in pitasks.toml may not run")
    assert rules.asked[1:] == [("export A=b && npm ci", False)]
    # Where it may not leave the sandbox, it runs in that.
    assert "completed" in use(Rules(sandbox=Sandbox(writable=(str(use.repo),))))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_over_mcp_the_command_and_its_set_up_are_two_questions(use, mode):
    answers, asked = [True, False, True, True], []

    async def ask(context, params):
        asked.append(re.search(r"Allow this ([\w-]+)", str(params))[1])
        fields = params.requested_schema["properties"]
        return types.ElicitResult(action="accept", content=dict.fromkeys(fields, answers.pop(0)))

    # Without its plugin, Claude Code's rules are unknown, so each line is a question.
    claude = types.Implementation(name="claude-code", version="1")
    interactive = {"CLAUDE_CODE_ENTRYPOINT": "cli"}, ("sh", "-c", f"{BIN}/pitasks mcp; true")
    with McpClient(use.repo, *interactive, client_info=claude, elicitation_callback=ask, mode=mode) as client:
        replies = [client.call("bg_run", command="ls node_modules", workspace=True, wait=True) for _ in range(2)]
    assert "the user said no" in replies[0] and "exit code 0" in replies[1]
    assert asked == ["command", "set-up"] * 2
