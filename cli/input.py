import os
import sys

import click

from pitasks.cli.common import verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.records import limits
from pitasks.tasks import terminals


@verb(
    "input", example="pitasks input b3f yes\npitasks input b3f - --close < data.csv\npitasks input b3f -k Down -k Enter"
)
@task_argument
@click.argument("text", required=False)
@click.option("--no-newline", "-n", is_flag=True, help="Add no newline to TEXT.")
@click.option(
    "--key", "-k", "keys", multiple=True, help="Then press this, such as Ctrl-C or Up, with --tty. Repeatable."
)
@click.option("--close", is_flag=True, help="Then close its stdin.")
def command(task_id: str, text: str | None, no_newline: bool, keys: tuple[str, ...], close: bool) -> None:
    """Write a line to the stdin of a task launched with --stdin or --tty, or steer or answer a subagent.

    With `-` for TEXT it sends our own stdin, exactly as it is. With --key, TEXT gets no newline.
    """
    if text is None and not (keys or close):
        raise click.UsageError("there is nothing to send; give TEXT, or - for stdin, or --key, or --close")
    task = join_session().task(task_id)
    if keys:
        terminals.check_keys(task.session.broker, task.id, keys)
    if text == "-":
        task.input(sys.stdin.buffer.read(limits.INPUT_BYTES + 1))
    elif text is not None:
        is_whole = no_newline or keys or text.endswith("\n") or task.record.kind == "subagent"
        task.input(os.fsencode(text if is_whole else f"{text}\n"))
    if keys:
        task.press(*keys)
    if close:
        task.close_input()
