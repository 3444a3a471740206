"""What the extension registers with pi."""

from typing import Any

from pitasks.hosts.tools.table import offered

COMMANDS = {
    "bg": "Run a command in the background: /bg [--wake] [--persistent] COMMAND",
    "tasks": "List this session's tasks: /tasks [ID | kill ID | kill all]",
    "review-state": "Show or set the state that code-reviewer agents follow: /review-state [STATE]",
}


def declarations(*, child: bool, one_shot: bool = False, cwd: str | None = None) -> dict[str, Any]:
    tools = [
        {
            "name": tool.name,
            "label": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
            "annotations": {"readOnlyHint": tool.read_only},
        }
        for tool in offered(child=child, one_shot=one_shot, cwd=cwd)
    ]
    return {"tools": tools, "commands": {} if child else COMMANDS}
