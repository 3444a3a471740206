"""The tool that brings a task's patch or outputs into the project. It writes only what the host's shell could."""

import os
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pitasks.hosts.rules import Ruling
from pitasks.hosts.tools import arguments
from pitasks.hosts.tools.calls import Call, Reply
from pitasks.hosts.tools.permission import enforce
from pitasks.hosts.tools.waits import own_task
from pitasks.machine.identity import project_root
from pitasks.policy.sandbox.resolving import can_write, resolve
from pitasks.records.errors import BadInput, Refused
from pitasks.records.text import encodable, plural, some_of
from pitasks.relay.messages import wrapped
from pitasks.workspaces import patches
from pitasks.workspaces.diffs import Conflict
from pitasks.workspaces.git import some_paths
from pitasks.workspaces.outputs import getting

_MOST_LISTED = 100


def take(call: Call, given: arguments.Take) -> Reply:
    """Apply a workspace task's patch, or get its outputs."""
    task_id, broker, cwd = own_task(call, given.id).id, call.session.broker, Path(call.cwd)
    if given.action == "get":
        line = ["pitasks", "get", task_id, *given.paths, *["--to", given.to] * bool(given.to)]
        to = Path(given.to) if given.to else None
        written = getting.get(broker, task_id, given.paths, cwd, to, partial(_permit, call, line))
        return _listing(f"Got {plural(len(written), 'file')}.", [os.path.relpath(path, cwd) for path in written])
    if given.paths or given.to:
        raise BadInput("a patch is applied whole, to this project", "leave out `paths` and `to`")
    line = ["pitasks", "apply", task_id, *["--3way"] * given.markers, *["--branch", given.branch] * bool(given.branch)]
    if given.branch and call.rules.sandbox():  # Git would run the repository's filters outside the sandbox.
        raise Refused("a branch can't be made from a sandbox", f"ask the user to run `{shlex.join(line)}`")
    try:
        review = partial(_permit, call, line)
        files = patches.apply(broker, task_id, cwd, three_way=given.markers, branch=given.branch or None, review=review)
    except Conflict as conflict:
        raise Refused(str(conflict), "add `markers: true` to mark the conflicts, or `branch` to make one") from None
    headline = "Applied, with conflicts to resolve in each file marked U." if "U" in files.values() else "Applied."
    return _listing(headline if files else "Nothing changed.", [f"{letter} {name}" for name, letter in files.items()])


def _permit(call: Call, words: list[str], paths: Sequence[Path]) -> None:
    line = shlex.join(words)
    real = [os.path.join(os.path.realpath(path.parent), path.name) for path in paths]
    rulings = [call.rules.on_writes(real)]
    if sandbox := call.rules.sandbox():
        resolved = resolve([sandbox], os.path.expanduser("~"))
        if closed := [path for path in real if not can_write(resolved, path)]:
            rulings.append(Ruling("deny", f"the sandbox does not let you write {some_paths(closed)}"))
    elif outside := [path for path in real if not _is_plain_part(Path(path), project_root(call.cwd))]:
        rulings.append(Ruling("ask", f"It writes {some_paths(outside)}, which is not among the project's files"))
    if all(ruling.action != "deny" for ruling in rulings):  # or the person would be asked in vain
        rulings.append(call.rules.on_command(line, unsandboxed=False).as_written())
    enforce(call, "command", f"{line}\nIt writes {some_of(map(encodable, real), 20)}" if real else line, *rulings)


def _is_plain_part(path: Path, root: Path) -> bool:
    return path.is_relative_to(root) and ".git" not in map(str.casefold, path.relative_to(root).parts)


def _listing(headline: str, rows: list[str]) -> Reply:
    more = [f"and {len(rows) - _MOST_LISTED:,} more"] * (len(rows) > _MOST_LISTED)
    return Reply(wrapped(headline, encodable("\n".join([*rows[:_MOST_LISTED], *more]))))
