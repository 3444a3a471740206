import click

from pitasks.cli.common import verb_group
from pitasks.cli.joining import complete_task_id, id_if_named, join_session
from pitasks.cli.printing import ago, note, print_json, print_table, say
from pitasks.records.errors import Refused
from pitasks.records.resources import format_memory
from pitasks.relay.readers import running_subagents
from pitasks.workspaces import pool
from pitasks.workspaces.worktrees import list_worktrees, remove_worktrees


@verb_group("worktree", example="pitasks worktree list\npitasks worktree remove")
def command() -> None:
    """List and remove the copies that --workspace tasks have on this machine."""


@command.command("list", example="pitasks worktree list --json")
def list_(json: bool) -> None:
    """List the copies and the disk space that they take."""
    found = list_worktrees()
    if json:
        return print_json(found)
    rows = [
        (each.id, each.state, format_memory(each.bytes), ago(each.used_at * 1000), each.origin, each.path)
        for each in found
    ]
    print_table(("id", "state", "size", "used", "copy of", "path"), rows, empty="No worktrees on this machine.")
    if found:
        total = format_memory(sum(each.bytes for each in found))
        note(f"{total} in all; past {format_memory(pool.budget())}, the warm copies that were used longest ago go")


@command.command("remove", example="pitasks worktree remove\npitasks worktree remove b3f2 --force")
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=complete_task_id)
@click.option("--force", is_flag=True, help="Remove it even if that gives up the task's changes.")
def remove(ids: tuple[str, ...], force: bool, json: bool) -> None:
    """Store each copy's patch, and remove the copy. With no id: all that are not in use.

    It refuses while any subagent of the session runs.
    """
    session = join_session()
    if running := running_subagents(session.tasks):
        names = ", ".join(record.id for record in running)
        raise Refused(f"a subagent of this session is running ({names}); wait for it or kill it, then remove")
    removed = remove_worktrees(session.broker, list(map(id_if_named, ids)), force=force)
    if json:
        print_json(removed)
    elif removed:
        say("\n".join(removed))
    else:
        note("this machine has no worktree that is not in use")
