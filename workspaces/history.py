"""Chooses what of a repository's past goes with a workspace: enough for `git describe` to say what it says at home."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pitasks.workspaces import objects
from pitasks.workspaces.git import Git, GitError, one_a_line, scratch_folder
from pitasks.workspaces.layout import History

_LEAST_COMMITS = 10
# Past either of these, earlier commits go without their files.
_MOST_COMMITS = 1000
_MOST_BYTES = 32 << 20
# As people and packaging tools ask for a version.
_DESCRIPTIONS = ((), ("--tags",), ("--tags", "--match=*[0-9]*"), ("--tags", "--match=v[0-9]*"))


class Commit(NamedTuple):
    tree: str
    parents: list[str]


class Ref(NamedTuple):
    name: bytes
    id: str
    commit: str  # the same, unless it is an annotated tag

    @property
    def is_tag(self) -> bool:
        return self.name.startswith(b"refs/tags/")


def packed(refs: Iterable[Ref]) -> bytes:
    return b"".join(b"%s %s\n" % (ref.id.encode(), ref.name) for ref in refs)


def choose(user: Git, own: Git, head: str | None, refs: list[Ref], index: list[bytes], absent: set[bytes]) -> History:
    """`index` has rows such as `<mode> <id> <stage>\\t<path>`. `own` is the project's store, where objects go."""
    commits = _commits(user, head, has_tags=any(ref.is_tag for ref in refs)) if head else {}
    committed = [commits[head].tree] if head else []
    staged = _tree_of(own, index) or (committed or [_tree_of(own, [])])[0]  # there is none during a conflict
    tags = [ref for ref in refs if ref.is_tag and ref.commit in commits]
    contents, trees = [*commits, *(tag.id for tag in tags)], [staged, *committed]
    if absent:  # Then the real trees go bare, and others bring just the files that are checked out.
        contents += own.line("rev-list", "--objects", "--filter=blob:none", "--missing=allow-any", *trees).split("\n")
        listings = (own.run("ls-tree", "-r", "-z", tree).split(b"\0")[:-1] for tree in set(trees))
        trees = [_tree_of(own, [row for row in rows if row.partition(b"\t")[2] not in absent]) for rows in listings]
    elif _are_light(own, earlier := [commit.tree for commit in commits.values()], committed):
        trees += earlier
    pack = own.run("pack-objects", "--stdout", "--quiet", "--window=0", stdin=one_a_line(contents))
    shallow = (name for name, commit in commits.items() if not all(map(commits.__contains__, commit.parents)))
    return History(
        staged=staged,
        absent=b"".join(name + b"\0" for name in sorted(absent)),
        pack=own.line("hash-object", "-w", "--stdin", stdin=pack) if contents else None,
        trees=tuple(sorted(set(trees))),
        tags=packed(tags),
        shallow=one_a_line(sorted({*shallow, *_cut_off(user, commits)})),
    )


def _commits(git: Git, head: str, *, has_tags: bool) -> dict[str, Commit]:
    commits = _listed(git, f"--max-count={_LEAST_COMMITS}", head)
    nearest = {git.maybe("describe", "--abbrev=0", *how, head) for how in _DESCRIPTIONS if has_tags}
    ends = [f"refs/tags/{name}^{{commit}}" for name in nearest if name]
    if ends and (base := git.maybe("merge-base", "--octopus", *ends)):
        since = _listed(git, head, f"^{base}")
        # A branch that forked before the tag would otherwise bring commits that seem to be newer than it.
        forks = {parent for commit in since.values() for parent in commit.parents} - since.keys()
        base = git.maybe("merge-base", "--octopus", base, *forks)
        commits |= _listed(git, "--boundary", head, *[f"^{base}"] * bool(base))
    return commits


def _listed(git: Git, *which: str) -> dict[str, Commit]:
    rows = (row.split() for row in git.line("rev-list", "--format=%H %T %P", *which, "--").splitlines()[1::2])
    return {name: Commit(tree, parents) for name, tree, *parents in rows}


def _cut_off(git: Git, commits: dict[str, Commit]) -> list[str]:
    """A shallow clone shows its oldest commits without the parents that they name."""
    oldest = [name for name, commit in commits.items() if not commit.parents]
    return [name for name in oldest if git.run("cat-file", "commit", name).split(b"\n")[1].startswith(b"parent ")]


def _are_light(git: Git, trees: Sequence[str], bases: Sequence[str]) -> bool:
    """False too if a partial clone lacks some of their files."""
    if not set(trees).difference(bases) or len(trees) > _MOST_COMMITS:
        return False
    asked = one_a_line([*trees, *(f"^{base}" for base in bases)])
    try:
        listed = git.run("rev-list", "--objects", "--stdin", stdin=asked)
    except GitError:
        return False
    return sum(objects.sizes(git, listed).values()) <= _MOST_BYTES


def _tree_of(git: Git, rows: Sequence[bytes]) -> str:
    with scratch_folder() as scratch:
        git = git.using(GIT_INDEX_FILE=scratch / "index", GIT_WORK_TREE=scratch)
        git.run("update-index", "-z", "--index-info", stdin=b"".join(row + b"\0" for row in rows))
        return git.maybe("write-tree", "--missing-ok") or ""
