"""The one table of tools that every host offers, and the one way to call them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pitasks.agents.catalog import discover
from pitasks.hosts.tools import agents, arguments, inputs, logs, schedules, shell, taking, waits
from pitasks.hosts.tools.calls import Call, NeedsConfirmation, Reply
from pitasks.hosts.tools.times import read_times
from pitasks.records.errors import PitasksError, SessionEnded
from pitasks.records.text import one_line
from pitasks.tasks.terms import FOR_MODELS

# Keeps the whole table under 2,000 tokens, however many agents a project defines.
_AGENT_LIST_CHARACTERS = 360
# For hosts that show a model a server's tools only once it looks for them.
INSTRUCTIONS = (
    "Background tasks: bg_run starts a slow command (build, tests, server) and returns at once, subagent delegates to "
    "another agent, and bg_wait gets their results. Prefer them to sleeping or polling in the shell."
)
log = logging.getLogger("pitasks.tools")


@dataclass(frozen=True)
class Tool:
    """Its handler's docstring describes it to a model, and the type of `given` says what it takes."""

    name: str
    handler: Callable[[Call, Any], Reply]
    read_only: bool = False
    lasting: bool = False  # needs a conversation that outlasts one run
    addition: str = ""

    @property
    def description(self) -> str:
        return " ".join(f"{self.handler.__doc__} {self.addition}".split())

    @property
    def schema(self) -> dict[str, Any]:
        return arguments.schema_of(self.handler.__annotations__["given"])


TOOLS = (
    Tool("bg_run", shell.run),
    Tool("bg_status", shell.status, read_only=True),
    Tool("bg_logs", logs.read_logs, read_only=True),
    Tool("bg_wait", waits.wait, read_only=True),
    Tool("bg_kill", shell.kill),
    Tool("bg_input", inputs.send_input),
    Tool("bg_take", taking.take),
    Tool("subagent", agents.delegate),
    Tool("subagent_resume", agents.resume),
    Tool("cron_manage", schedules.manage, lasting=True),
    Tool("peer_list", agents.list_peers, read_only=True, lasting=True),
    Tool("peer_send", agents.send, lasting=True),
    Tool("caller_ping", agents.ping),
)
BY_NAME = {tool.name: tool for tool in TOOLS}


def offered(*, child: bool = False, one_shot: bool = False, cwd: str | None = None) -> list[Tool]:
    """The tools for one kind of run. With `cwd`, `subagent` names the agents that are defined there."""
    return [
        replace(tool, addition=_agents(cwd)) if tool.name == "subagent" and cwd else tool
        for tool in TOOLS
        if not (tool.lasting and (child or one_shot)) and (child or tool.name != "caller_ping")
    ]


def call_tool(name: str, given: object, call: Call) -> Reply:
    """Blocks for as long as the tool does. A failure is a reply that says what to do; only a question is raised."""
    tool = BY_NAME[name]
    try:
        parsed = arguments.parse(given, tool.handler.__annotations__["given"])
        notes = read_times(parsed)
        reply = tool.handler(call, parsed)
        reply.text = "\n".join([reply.text, *notes])
        return reply
    except NeedsConfirmation:
        raise
    except Exception as error:
        return failure(error)


def failure(error: Exception) -> Reply:
    if not isinstance(error, PitasksError | OSError | UnicodeError):
        log.error("a tool call failed", exc_info=error)
    advice = " Tell the user: this conversation was opened again elsewhere." * isinstance(error, SessionEnded)
    message = error.worded(FOR_MODELS) if isinstance(error, PitasksError) else str(error)
    return Reply(f"Error: {one_line(message or repr(error), 1500).rstrip('.')}.{advice}", True)


def _agents(cwd: str) -> str:
    found = discover(cwd).agents
    width = _AGENT_LIST_CHARACTERS // len(found) - 4 - max(len(agent.name) for agent in found)
    if width < 30:
        return f"Agents: {one_line(', '.join(agent.name for agent in found), _AGENT_LIST_CHARACTERS)}"
    return "Agents: " + "; ".join(f"{agent.name} ({one_line(agent.description, width)})" for agent in found)
