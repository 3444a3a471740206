"""What a worker's machine gives a subagent: its environment, and the way to its tools."""

import os
import shutil

from pitasks.agents.plan import Plan
from pitasks.agents.runner import Setting
from pitasks.broker.address import Address
from pitasks.hosts.mcp.child import child_server
from pitasks.hosts.programs import PROGRAMS
from pitasks.machine.spawn import MissingDirectory, shell_argv
from pitasks.records.errors import Refused

Environment = dict[bytes, bytes]

# They would make a child take itself for its parent's conversation.
_PARENTS_OWN = (
    b"PITASKS_INCARNATION",
    b"CLAUDECODE",
    b"CLAUDE_CODE_SESSION_ID",
    b"CLAUDE_CODE_ENTRYPOINT",
    b"CODEX_THREAD_ID",
)


def check_start(plan: Plan, cwd: bytes, environment: Environment) -> None:
    """Before any file is made or any conversation deleted."""
    try:
        os.stat(cwd + b"/")
    except OSError as error:
        raise MissingDirectory(error.errno, error.strerror) from None
    path = os.fsdecode(environment.get(b"PATH", os.defpath))
    if plan.runner != "command" and not shutil.which(plan.runner, path=path):
        fix = "install it there, or choose another with <<option:runner>>"
        raise Refused(f"`{plan.runner}` is not on the task's PATH", fix)


def mark_as_child(environment: Environment, plan: Plan, session: str) -> None:
    for name in _PARENTS_OWN:
        environment.pop(name, None)
    environment[b"PI_SUBAGENT_CHILD"] = b"1"
    environment[b"PITASKS_SESSION"] = session.encode()
    if plan.cost_limited:
        environment[b"PITASKS_COST_LIMITED"] = b"1"


def setting_for(plan: Plan, environment: Environment, system_prompt_file: str) -> Setting:
    if plan.runner == "command":
        return Setting(system_prompt_file, shell=os.fsdecode(shell_argv(b"", environment)[0]))
    url = os.fsdecode(environment.get(b"PITASKS_URL", b""))
    door = Address(url).path if url.startswith("door:") else None
    if extension := PROGRAMS[plan.runner].extension:
        return Setting(system_prompt_file, pi_extension=extension(), door=door)
    server = child_server(plan.runner)
    temporary = os.fsdecode(environment.get(b"TMPDIR") or b"/tmp")
    names = list(map(os.fsdecode, environment))
    return Setting(system_prompt_file, mcp_server=server, mcp_env=names, door=door, temporary=temporary)
