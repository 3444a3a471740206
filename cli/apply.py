import os

import click

from pitasks.cli.common import verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.cli.printing import is_terminal, note, print_json, safe, say
from pitasks.workspaces.diffs import Conflict
from pitasks.workspaces.git import some_paths


@verb("apply", example="pitasks apply b3f2 --print | less\npitasks apply b3f2")
@task_argument
@click.option("--print", "only_print", is_flag=True, help="Print the patch, and change nothing.")
@click.option("--3way", "three_way", is_flag=True, help="Apply what fits, and leave conflict markers in the rest.")
@click.option("--branch", metavar="NAME", help="Make a branch with the task's commits, and change no file.")
def command(task_id: str, only_print: bool, three_way: bool, branch: str | None, json: bool) -> None:
    """Apply what a task changed in its workspace to this working tree, whole or not at all.

    A conflict exits 1, and without --3way it changes nothing.
    """
    if only_print and json:
        raise click.UsageError("a patch is not JSON; give --print or --json")
    if only_print and (three_way or branch is not None):
        raise click.UsageError("--print changes nothing; give it without --3way or --branch")
    task = join_session().task(task_id)
    if only_print and is_terminal():
        return say(task.patch().decode(errors="replace").removesuffix("\n"))
    if only_print:
        return click.echo(task.patch(), nl=False)
    try:
        files = task.apply(three_way=three_way, branch=branch)
    except Conflict as conflict:
        raise click.ClickException(
            f"{conflict}; `pitasks apply {task.id} --print` shows the patch, and --3way marks the conflicts"
        ) from None
    changes = {os.fsencode(path).decode(errors="backslashreplace"): letter for path, letter in files.items()}
    if json:
        print_json([{"path": path, "change": letter} for path, letter in changes.items()])
    elif changes:
        say("\n".join(f"{letter} {safe(path)}" for path, letter in changes.items()))
    elif branch is None:
        note("this working tree already has those changes" if task.patch() else f"task {task.id} changed no files")
    if branch is not None and not changes:
        note(f"task {task.id} changed no files")
    if conflicts := [path for path, letter in changes.items() if letter == "U"]:
        raise click.ClickException(f"both sides changed {some_paths(conflicts)}; resolve the conflicts there")
