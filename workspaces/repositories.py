"""Reads a repository of the user's: the project's own, or one inside it.

A sandboxed task may have written its settings, so no command here reads a working file or fetches an object. Those
are the ones for which git would start a program that a setting names.
"""

import os
import re
import time
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from pitasks.machine.files import read_or_empty
from pitasks.machine.identity import digest
from pitasks.records.errors import PitasksError
from pitasks.workspaces import history
from pitasks.workspaces.git import Git, some_paths
from pitasks.workspaces.history import Ref
from pitasks.workspaces.ignoring import with_folders
from pitasks.workspaces.inventory import UNKNOWN, stamp_of
from pitasks.workspaces.layout import Repository

_CARRIED_SETTINGS = re.compile(
    rb"core\.(autocrlf|eol|filemode|abbrev|sparsecheckout(cone)?)|filter\..+\.(clean|smudge)"
    rb"|submodule\.(.+\.)?(url|active)|remote\..+\.(url|fetch)"
)
_LOGIN = re.compile(rb"(?<=://)[^/]*:[^/]*@|(?<=https://)[^/]*@|(?<=http://)[^/]*@")
_ASIDE = ("GIT_CONFIG", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "EMAIL", "HOME", "XDG_CONFIG_HOME")
_MISSING = 1


class Reading(Struct):
    """What was last read of a repository, which holds for as long as the stamps of git's own files do."""

    repository: Repository
    stamps: dict[bytes, int]
    variables: str
    rules: str  # a digest of what decides which files count
    past: str  # a digest of what its history was chosen from

    @property
    def still_holds(self) -> bool:
        now = time.time_ns()
        is_same = all(UNKNOWN != stamp == _stamp(path, now) for path, stamp in self.stamps.items())
        return is_same and self.variables == _variables()


class UsersRepository:
    """Each question is put to git once, when it is first asked."""

    def __init__(self, root: Path) -> None:
        # The second is for a git that doesn't know the first.
        self._git = Git(root).using(GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="", GIT_NO_REPLACE_OBJECTS="1")
        self._root, self._began = root, time.time_ns()

    @cached_property
    def _folders(self) -> tuple[Path, Path]:
        own, common = (self._git.line("rev-parse", option) for option in ("--git-dir", "--git-common-dir"))
        return (self._root / own).resolve(), (self._root / common).resolve()

    @property
    def objects(self) -> Path:
        return self._folders[1] / "objects"

    def object_folders(self) -> list[str]:
        """Its own, its packs, and those that it borrows from."""
        borrowed = read_or_empty(self.objects / "info/alternates").splitlines()
        folders = [self.objects, *(self.objects / os.fsdecode(line) for line in borrowed)]
        return [os.path.realpath(path) for folder in folders for path in (folder, *folder.glob("pack/*"))]

    @property
    def object_format(self) -> str:
        return dict(self._settings).get(b"extensions.objectformat", b"sha1").decode()

    @cached_property
    def _configuration(self) -> list[bytes]:
        return self._git.run("config", "--list", "-z", "--show-origin").split(b"\0")[:-1]

    @cached_property
    def _settings(self) -> list[tuple[bytes, bytes]]:
        pairs = (setting.partition(b"\n") for setting in self._configuration[1::2])
        return [(name, value if has_value else b"true") for name, has_value, value in pairs]

    def _personal(self, name: str, setting: bytes) -> Path:
        chosen = dict(self._settings).get(setting)
        return self._root / os.path.expanduser(os.fsdecode(chosen)) if chosen is not None else _personal_folder() / name

    @cached_property
    def _info_sources(self) -> dict[str, list[Path]]:
        own, common = self._folders
        return {
            "exclude": [self._personal("ignore", b"core.excludesfile"), common / "info/exclude"],
            "attributes": [common / "info/attributes"],
            "sparse-checkout": [own / "info/sparse-checkout"],
        }

    @cached_property
    def info(self) -> dict[str, bytes]:
        return {
            name: b"\n".join(filter(None, (read_or_empty(path).removeprefix(b"\xef\xbb\xbf") for path in paths)))
            for name, paths in self._info_sources.items()
        }

    @cached_property
    def _index(self) -> list[bytes]:
        """Rows such as `<mark> <mode> <id> <stage>\\t<path>`."""
        return self._git.run("ls-files", "-z", "-t", "--stage").split(b"\0")[:-1]

    @cached_property
    def _paths(self) -> list[bytes]:
        """A submodule's ends in a slash."""
        return [row.partition(b"\t")[2] + b"/" * row.startswith(b"160000", 2) for row in self._index]

    @cached_property
    def tracked(self) -> set[bytes]:
        return with_folders(self._paths)

    @cached_property
    def rules(self) -> str:
        return digest(self.info["exclude"], b"\0".join(self._paths))

    def blobs(self) -> Iterator[bytes]:
        """Some that it is sure to have."""
        return (bytes.fromhex(row.split(b" ", 3)[2].decode()) for row in self._index if row.startswith(b"H"))

    def read(self, store: Git, copied: Collection[bytes], earlier: Reading | None) -> Reading:
        """`copied` names its files that the snapshot has."""
        self._refuse_encrypted()
        git, (_, common) = self._git, self._folders
        head, branch = git.maybe("rev-parse", "--verify", "--quiet", "HEAD"), git.maybe("symbolic-ref", "-q", "HEAD")
        rows = git.run("for-each-ref", "--format=%(refname) %(objectname) %(*objectname)").splitlines()
        refs = [Ref(name, ids[0].decode(), ids[-1].decode()) for name, *ids in map(bytes.split, rows)]
        absent = {
            path
            for row, path in zip(self._index, self._paths, strict=True)
            if path not in copied and not path.endswith(b"/")
            if row.startswith(b"S") or _is_file(b"%s/%s" % (bytes(self._root), path))  # so it is not just deleted
        }
        shallow, tags = read_or_empty(common / "shallow"), history.packed(ref for ref in refs if ref.is_tag)
        past = digest(head or "", shallow, tags, b"\0".join(self._index), *sorted(absent))
        if earlier and earlier.past == past:
            chosen = earlier.repository.history
        else:
            chosen = history.choose(git, store, head, refs, [row[2:] for row in self._index], absent)
        repository = Repository(
            history=chosen,
            head=head,
            branch=os.fsencode(branch) if branch else None,
            settings=(*self._carried_settings(), *self._author()),
            info=self.info,
            folder=bytes(common),
            refs=history.packed(ref for ref in refs if ref.name != b"refs/stash"),
            shallow=shallow,
        )
        stamps = {bytes(path): _stamp(bytes(path), self._began) for path in self._watched()}
        return Reading(repository, stamps, _variables(), self.rules, past)

    def _carried_settings(self) -> Iterator[tuple[bytes, bytes]]:
        for name, value in self._settings:
            if _CARRIED_SETTINGS.fullmatch(name):
                yield name, _LOGIN.sub(b"", value)

    def _author(self) -> Iterator[tuple[bytes, bytes]]:
        if found := re.match(r"(.*) <(.*)> ", self._git.maybe("var", "GIT_AUTHOR_IDENT") or ""):
            yield from zip((b"user.name", b"user.email"), map(os.fsencode, found.groups()), strict=True)

    def _refuse_encrypted(self) -> None:
        """Git on another machine could not encrypt what a task commits."""
        if found := self._git.names("ls-files", "-z", "--", ":(attr:filter=git-crypt)"):
            raise PitasksError(f"a workspace can't hold files that git-crypt manages: {some_paths(found)}")

    def _watched(self) -> Iterator[Path]:
        own, common = self._folders
        yield from (own / name for name in ("HEAD", "index", "config.worktree", "reftable"))
        yield from (common / name for name in ("config", "packed-refs", "shallow", "reftable", "objects/pack"))
        yield from (Path(folder) for folder, _, _ in os.walk(common / "refs"))  # git renames each ref into place
        yield from (path for paths in self._info_sources.values() for path in paths)
        yield from (self._root / os.fsdecode(one[5:]) for one in self._configuration[::2] if one.startswith(b"file:"))
        yield Path(os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"))
        yield _personal_folder() / "config"
        if (self._root / ".git").is_file():
            yield self._root / ".git"


def _personal_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")


def _is_file(path: bytes) -> bool:
    folder = os.path.dirname(path)
    return (os.path.isfile(path) or os.path.islink(path)) and os.path.realpath(folder) == os.path.normpath(folder)


def _variables() -> str:
    return digest(*(f"{name}={os.environ[name]}" for name in sorted(os.environ) if name.startswith(_ASIDE)))


def _stamp(path: bytes, now_ns: int) -> int:
    try:
        return stamp_of(os.stat(path), now_ns)
    except OSError:
        return _MISSING
