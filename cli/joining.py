"""The session that a verb acts in, and the arguments that name its tasks."""

import re
from typing import Any

import click

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.cli.common import given
from pitasks.records.errors import PitasksError
from pitasks.records.text import one_line
from pitasks.session import Session


def join_session() -> Session:
    """It owns nothing, so it needs no closing."""
    return Session(given("session"), given("url"), join=True)


def is_switched_off(broker: Broker) -> bool:
    """Whether it is the private broker, and a call would have to start it."""
    return broker.embedded is not None and not broker.embedded.server.is_running()


def complete_task_id(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    """The listed tasks, newest first, and their names. A key press starts no broker and reports no error."""
    from click.shell_completion import CompletionItem

    try:
        with ctx.scope(cleanup=False):
            session = join_session()
        records = [] if is_switched_off(session.broker) else session.tasks()
    except PitasksError:
        return []
    names = {record.name: record for record in records if typed and re.fullmatch(r"[\w.-]+", record.name)}
    return [
        CompletionItem(record.id, help=f"{record.state}: {one_line(record.name, 60)}")
        for record in reversed(records)
        if record.id.startswith(typed) and record.id.isalnum()
    ] + [CompletionItem(name, help=record.state) for name, record in names.items() if name.startswith(typed)]


def id_if_named(typed: str) -> str:
    """For a verb that looks among other things than tasks, by their tasks' ids."""
    session = join_session()
    return tasks.latest_named(session.broker, session.id, typed) or typed


task_argument = click.argument("task_id", metavar="ID", shell_complete=complete_task_id)
task_arguments = click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=complete_task_id)
