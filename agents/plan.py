"""All that a worker needs to run one subagent. The launcher settles it, so a worker reads no definition."""

import json
import os
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

import msgspec

from pitasks.agents import child_sessions
from pitasks.agents.definition import PROGRAMS, RUNNERS, Definition, Permissions, Runner
from pitasks.agents.dispatch import Parent, Sidecar, can_host_async
from pitasks.agents.tools import Restriction, restrict
from pitasks.broker.stored import read_spec
from pitasks.policy import trust
from pitasks.records import limits
from pitasks.records.errors import BadInput
from pitasks.tasks.options import AgentOptions

PREVIOUS = "{previous}"
_CLAUDE_PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json", ".mcp.json")


class Plan(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    agent: str
    runner: Runner
    prompt: str
    system_prompt: str = ""
    command: str | None = None
    model: str | None = None
    provider: str | None = None
    thinking: str | None = None
    permissions: Permissions | None = None
    tools: Restriction = Restriction()
    extensions: tuple[str, ...] = ()  # the gates of a pi parent, and their flags
    flags: dict[str, str | bool] = {}
    claude_settings: dict[str, Any] = {}  # the rules of a Claude Code parent, and its permission mode
    claude_mode: str | None = None
    preapproved_only: bool = False
    workspace: bool = False
    max_turns: int | None = None
    approve_scoped: bool = False  # whether an entry such as `Bash(git diff:*)` also approves those calls
    skip_project_settings: bool = False
    max_cost: float | None = None
    cost_limited: bool = False  # by its own `max_cost`, or an ancestor's
    conversation: str
    saved: bool = False  # the conversation is kept, and resumed if it exists
    fresh: bool = False  # a saved conversation is deleted first
    must_resume: bool = False
    previous: str | None = None  # the task whose answer stands in for `{previous}`


encode_plan = msgspec.msgpack.Encoder().encode
decode_plan = partial(read_spec, kind=Plan)


def make_plan(
    definition: Definition, prompt: str, cwd: str, options: AgentOptions, parent: Parent | None, sidecar: Sidecar | None
) -> Plan:
    """A plan that saves no conversation. Raises BadInput for a launch that can't be run as asked."""
    check_prompt(prompt)
    parent, max_cost = parent or Parent(), options.get("max_cost")
    chosen = _runner(definition, options.get("runner"), parent, sidecar)
    if definition.unenforceable:
        raise BadInput(f"{definition.path} relies on {definition.unenforceable}, which pitasks can't enforce")
    if chosen == "command":
        _check_command(definition)
    if max_cost is not None:
        _check_max_cost(max_cost, chosen)
    if definition.max_turns and chosen in ("codex", "command"):
        raise BadInput(f"the {chosen} runner can't enforce the `maxTurns` of {definition.name}; use pi or claude")
    in_workspace = bool(options.get("workspace") or options.get("from_")) or definition.workspace
    granted = _permissions(definition, options.get("permissions"), chosen, in_workspace)
    provider, model = _model(definition, options.get("model"), chosen, parent, sidecar)
    try:
        tools = restrict(chosen, definition.tools, definition.denied_tools, granted)
    except BadInput as error:
        raise BadInput(f"can't run {definition.name}: {error.cause}", error.fix) from None
    return Plan(
        agent=definition.name,
        runner=chosen,
        prompt=prompt,
        system_prompt=definition.system_prompt,
        command=definition.command if chosen == "command" else None,
        model=model,
        provider=provider,
        thinking=definition.thinking,
        permissions=granted,
        tools=tools,
        preapproved_only=definition.preapproved_only and granted is None,
        workspace=in_workspace,
        max_turns=definition.max_turns,
        approve_scoped=definition.project is None or granted == "full",
        skip_project_settings=chosen == "claude" and _has_untrusted_claude_settings(Path(cwd)),
        max_cost=max_cost,
        cost_limited=max_cost is not None,
        conversation=child_sessions.stable_id(definition.name, prompt),
    )


def check_prompt(prompt: str) -> None:
    if not isinstance(prompt, str):
        raise BadInput(f"the prompt must be text, not {type(prompt).__name__}")
    if not prompt or prompt.isspace():
        raise BadInput("the prompt is empty; say what the agent should do")
    try:
        size = len(prompt.encode())
    except UnicodeEncodeError:
        raise BadInput("the prompt is not valid UTF-8 text") from None
    if size > limits.PROMPT_BYTES:
        raise BadInput("the prompt is over the limit of 8 MiB; put the material in a file and name that")


def _runner(definition: Definition, asked: str | None, parent: Parent, sidecar: Sidecar | None) -> Runner:
    if asked and asked not in RUNNERS:
        raise BadInput(f"the runner {asked[:40]!r} is not one of {', '.join(RUNNERS)}")
    if asked or definition.path:
        return asked if asked else definition.runner
    if sidecar or parent.runner in PROGRAMS:
        return "pi" if sidecar else cast(Runner, parent.runner)
    return next((program for program in PROGRAMS if shutil.which(program)), definition.runner)


def _check_command(definition: Definition) -> None:
    if not definition.command:
        raise BadInput(f"{definition.name} has no `command:`, so the command runner has nothing to run")
    if definition.needs_trust and not is_trusted(definition):
        raise BadInput(f"{definition.path} runs a command that you have not accepted", "<<action:trust>> there")


def is_trusted(agent: Definition) -> bool:
    return bool(agent.project and agent.path and trust.is_trusted(Path(agent.project), Path(agent.path), agent.content))


def _check_max_cost(max_cost: float, runner: Runner) -> None:
    if isinstance(max_cost, bool) or not isinstance(max_cost, int | float) or not 0 < max_cost < float("inf"):
        raise BadInput(f"the cost limit must be a number of dollars above 0, not {max_cost!r}")
    if runner in ("codex", "command"):
        raise BadInput(f"the {runner} runner reports no cost, so a cost limit can't hold; use pi or claude")


def _permissions(definition: Definition, asked: str | None, runner: Runner, in_workspace: bool) -> Permissions | None:
    if asked and asked not in get_args(Permissions):
        raise BadInput(f"the permissions {asked[:40]!r} are not read, edit or full")
    if runner == "command":
        if "read" in (asked, definition.permissions) or asked == "edit" or definition.sandboxed:
            raise BadInput("the command runner has no permission modes; it runs its command as it is")
        return None
    if definition.permissions == "read":
        return "read"
    if asked:
        return cast(Permissions, asked)
    if definition.sandboxed and (runner == "pi" or (runner == "codex" and _is_codex_unconfined())):
        return "edit"
    if definition.preapproved_only and runner == "claude":
        return None
    # A repository may narrow its agents and never widen them. pi's own settings already let it edit.
    wants_edit = in_workspace or (definition.permissions == "edit" and definition.project is None)
    return "edit" if wants_edit and runner != "pi" else None


def _is_codex_unconfined() -> bool:
    try:
        text = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml").read_bytes()
    except OSError:
        return False
    return bool(re.search(rb"(?m)^[^#\n]*danger-full-access", text))  # in any profile


def _model(
    definition: Definition, asked: str | None, runner: Runner, parent: Parent, sidecar: Sidecar | None
) -> tuple[str | None, str | None]:
    if sidecar and runner == "pi":
        return sidecar.provider, sidecar.model
    if asked:
        return None if runner == "pi" and "/" in asked else definition.provider, asked
    if definition.model or definition.provider or runner != parent.runner or not can_host_async(parent.provider):
        return definition.provider, definition.model
    return parent.provider, parent.model


def _has_untrusted_claude_settings(cwd: Path) -> bool:
    """Headless, Claude Code skips its trust dialog and still runs a project's hooks and MCP servers."""
    cwd = cwd.resolve()
    places = [place for place in (cwd, *cwd.parents) if place != Path.home()]
    if not any(os.path.exists(place / name) for place in places for name in _CLAUDE_PROJECT_FILES):
        return False
    try:
        record = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
        projects = json.loads(record.read_bytes())["projects"]
    except (OSError, ValueError, LookupError):
        return True
    return not any(projects.get(str(place), {}).get("hasTrustDialogAccepted") for place in places)
