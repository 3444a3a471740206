"""What `run` and `agent` share: their options, and what happens once the task is launched."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from pitasks.cli.attached import stay_with
from pitasks.cli.joining import complete_task_id
from pitasks.cli.printing import note, print_json, say
from pitasks.records.errors import BadInput
from pitasks.task import Task
from pitasks.tasks.options import (
    Amounts,
    Directory,
    Dollars,
    Flag,
    Option,
    Patterns,
    Ports,
    TaskId,
    TaskIds,
    Variables,
    Whole,
)

F = TypeVar("F", bound=Callable[..., Any])


def _variables(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for pair in pairs:
        name, has_value, value = pair.partition("=")
        if not (has_value or name in os.environ or ctx.resilient_parsing):
            # Not quoted back, since it may be a secret whose name was left out.
            raise BadInput("an --env has no '=' and names no variable that is set here; write --env NAME=VALUE")
        variables[name] = value if has_value else os.environ.get(name, "")
    return variables


_BY_TYPE: dict[object, dict[str, Any]] = {
    Whole: {"type": int},
    Amounts: {"multiple": True, "callback": lambda ctx, option, given: ",".join(given) or None},
    Dollars: {"type": float},
    Directory: {"type": click.Path(readable=False)},
    Variables: {"multiple": True, "callback": _variables},
    Patterns: {"multiple": True, "callback": lambda ctx, _, given: list(given) or None},
    Ports: {"multiple": True, "callback": lambda ctx, _, given: list(given) or None},
    TaskId: {"shell_complete": complete_task_id},
    TaskIds: {"multiple": True, "shell_complete": complete_task_id},
}


def _click_option(name: str, option: Option) -> Callable[[F], F]:
    flag = "--" + "no-" * option.default + name.rstrip("_").replace("_", "-")
    settings = {"type": str.lower} if option.any_case else _BY_TYPE.get(option.type, {})
    if option.type == Flag:
        settings = {"is_flag": True, "callback": lambda ctx, _, is_given: not option.default if is_given else None}
    return click.option(flag, name, help=option.help, metavar=option.metavar, **settings)


def launch_options(table: dict[str, Option]) -> Callable[[F], F]:
    """Adds these launch options. They arrive under their names in Python, and a flag that is not given as None."""

    def add(function: F) -> F:
        for name, option in reversed(table.items()):
            function = _click_option(name, option)(function) if option.help else function
        return function

    return add


wait_option = click.option("--wait", is_flag=True, help="Print its output and exit with its code. Ctrl-C stops it.")


def launch(start: Callable[[], Task], options: Mapping[str, Any] = {}, *, wait: bool, json: bool) -> None:
    """Calls `start`, then prints the id or the record, or with `wait` stays with the task and exits as it does."""

    if wait:
        click.get_current_context().exit(stay_with(lambda: with_notice(start()), options, json=json))
    task = with_notice(start())
    print_json(task.record) if json else say(task.id)


def with_notice(task: Task) -> Task:
    if notice := task.notice:
        note(f"{task.id} is {notice}")
    return task
