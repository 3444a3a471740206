"""How options and actions are named to a model, which would be in another session if it used the command line."""

from pitasks.records.results import Head
from pitasks.tasks.options import FOR_COMMANDS, FOR_SUBAGENTS

FOR_MODELS = {
    **{f"option:{name}": f"`{name}`" for name, option in (FOR_COMMANDS | FOR_SUBAGENTS).items() if option.models},
    "option:from_": "`from`",
    **{f"option:{name}": f"`{name}`" for name in ("shards", "jobs", "max_fails", "to")},
    "option:no_network": "`network: false`",
    "option:no_notify": "`notify: false`",
    "action:force": "ask the user",
    "action:give a command": "give one",
    "action:list all tasks": "bg_status",
    "action:list peers": "peer_list",
    "action:list schedules": "the list action",
    "action:list tasks": "bg_status",
    "action:trust": "ask the user to read it and run `pitasks trust`",
}


def of_launcher(task: Head) -> dict[str, str]:
    """For what a worker writes in a result. With no terms, it is worded for the command line."""
    return {} if task.launched_by == "command" else FOR_MODELS
