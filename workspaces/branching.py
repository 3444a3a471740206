"""`apply --branch`: a task's commits as a new branch. The working tree, the index and HEAD stay as they are."""

from collections.abc import Iterable, Sequence

from pitasks.broker.connection import Broker
from pitasks.broker.workspaces import PatchSummary
from pitasks.records.errors import BadInput, Refused
from pitasks.workspaces import diffs, objects, shelf
from pitasks.workspaces.git import Git, GitError, nul_separated, scratch_folder, some_paths
from pitasks.workspaces.project import Project


def make(
    broker: Broker,
    project: Project,
    name: str,
    task_id: str,
    summary: PatchSummary,
    patches: Sequence[Iterable[bytes]],
    subject: str,
) -> dict[str, str]:
    """What `patches` have beyond the commits goes into one more. Returns how the branch differs from its base."""
    if not project.is_repository:
        raise BadInput(f"a branch needs a git repository, and {str(project.root)!r} is in none")
    git, ref = Git(project.root), f"refs/heads/{name}"
    if name.startswith("-") or name == "HEAD" or "\0" in name or git.maybe("check-ref-format", ref) is None:
        raise BadInput(f"{name[:80]!r} can't be a branch's name")
    if git.maybe("rev-parse", "--verify", "--quiet", ref):
        raise Refused(f"there is already a branch {name!r}", "give another name")
    base, commits = summary.base, [commit for commit in (summary.base, summary.head) if commit]
    if objects.trees_among(commits) != commits:  # Another machine named them, and git would take a name for an option.
        raise Refused(f"what task {task_id} says of its commits is damaged")
    if base and git.maybe("cat-file", "-e", "--", base) is None:
        raise Refused(f"this repository lacks {base[:12]}, which task {task_id} started from", "fetch that commit")
    if summary.head:
        pack = shelf.read(broker, task_id, shelf.Span("commits"))
        with git.streaming("index-pack", "--stdin", "--strict", stdin=pack) as output:
            output.read()
    tip = summary.head or base
    with scratch_folder() as scratch:
        staging = git.using(GIT_INDEX_FILE=scratch / "index")
        staging.run("read-tree", tip or "--empty")
        committed = staging.line("write-tree")
        for patch in patches:
            _stage(project, staging, patch)
        if (tree := staging.line("write-tree")) != committed:
            tip = git.line("commit-tree", tree, *(("-p", tip) if tip else ()), stdin=subject.encode() + b"\n")
    if not tip or tip == base:
        return {}
    git.run("update-ref", "-m", f"pitasks apply {task_id}", ref, tip, "")
    return diffs.Difference(git, base or git.line("mktree"), tip).files()


def _stage(project: Project, staging: Git, patch: Iterable[bytes]) -> None:
    """A patch has the bytes on disk, so the user's own git takes them in, through its filters."""
    with scratch_folder() as scratch, diffs.saved(project.git, patch) as (file, names):
        if not names:
            return
        inner = tuple(row.partition("\t")[2] + "/" for row in staging.names("ls-files", "-sz") if row[:6] == "160000")
        if inside := [name for name in names if name.startswith(inner)]:
            raise Refused(f"a branch can't hold {some_paths(inside)}, of a submodule", "apply the patch without one")
        (tree := scratch / "tree").mkdir()
        verbatim = project.git.using(GIT_INDEX_FILE=scratch / "index")
        try:
            diffs.both_sides(verbatim, file)
        except GitError:
            raise Refused(
                "this clone lacks the files that the task started from", "do this where it was launched"
            ) from None
        verbatim.run("checkout-index", "--all", f"--prefix={tree}/")
        users = Git(tree, staging.env).using(
            GIT_DIR=staging.line("rev-parse", "--absolute-git-dir"), GIT_WORK_TREE=tree
        )
        kept = set(verbatim.names("ls-files", "-z"))
        users.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(set(names) - kept))
        users.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=nul_separated(kept))
