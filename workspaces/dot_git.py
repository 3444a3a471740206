"""A copy's own `.git`, which is its task's to use. It is put back as it should be before each run.

The task may write anything there, so the worker only ever reads it as plain files, and never runs git in it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pitasks.machine.files import remove_path
from pitasks.machine.identity import digest
from pitasks.workspaces import verbatim
from pitasks.workspaces.checkout import make_folder
from pitasks.workspaces.git import Git
from pitasks.workspaces.inventory import read_regular
from pitasks.workspaces.layout import Repository

_FOLDERS = (b"hooks", b"info", b"objects", b"objects/info", b"objects/pack", b"refs", b"refs/heads", b"refs/tags")
# Each would leave a process behind.
_NO_DAEMONS = ((b"core.fsmonitor", b""), (b"gc.auto", b"0"), (b"maintenance.auto", b"false"))


class DotGit:
    def __init__(self, folder: Path, repository: Repository, git: Git, cache: Path) -> None:
        """`git` is the worker's own, and `cache` a folder of the worker's that lasts as long as the copy."""
        self.path, self._repository = folder / ".git", repository
        self._cache = cache / digest(bytes(folder))
        self._git = Git(folder, git.env).using(GIT_WORK_TREE=folder)
        self._index = self._cache / "index"

    def restore(
        self, earlier: Repository | None, object_format: str, objects: Path, left_out: bytes, is_local: bool
    ) -> None:
        repository, history = self._repository, self._repository.history
        self._cache.mkdir(parents=True, exist_ok=True)
        borrowed = [objects] if is_local or not history.pack else [objects, self._unpack(history.pack)]
        index = self._prepare_index(earlier, self._git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=borrowed[-1]))
        settings = [(b"include.path", repository.folder + b"/config")] if is_local and repository.folder else []
        settings += [*repository.settings, (b"core.bare", b"false"), *_NO_DAEMONS]
        if history.absent and not is_local:  # or it could make no commit, for want of those files
            settings.append((b"extensions.partialclone", b"origin"))
        files = {
            b"config": verbatim.configuration(object_format, self._cache.parent, settings),
            b"index": index,
            b"packed-refs": repository.refs if is_local else history.tags,
            b"shallow": repository.shallow if is_local else history.shallow,
            b"objects/info/alternates": b"".join(bytes(folder) + b"\n" for folder in borrowed),
            **{b"info/" + name.encode(): content for name, content in repository.info.items()},
            b"info/exclude": b"\n".join(filter(None, (repository.info["exclude"], left_out))),
            **_head_files(repository),
        }
        _mirror(bytes(self.path), {name: content for name, content in files.items() if content})
        # Git distrusts the entries that are as new as their index, and that is how it sees an edit in that second.
        written_at = self._index.stat().st_mtime_ns
        os.utime(self.path / "index", ns=(written_at, written_at))

    def _unpack(self, pack: str) -> Path:
        folder = self._cache / "history"
        if not (folder / pack).exists():
            remove_path(folder)
            (folder / "pack").mkdir(parents=True)
            content = self._git.run("cat-file", "blob", pack)
            self._git.using(GIT_OBJECT_DIRECTORY=folder).run("index-pack", "--stdin", stdin=content)
            (folder / pack).touch()
        return folder

    def _prepare_index(self, earlier: Repository | None, git: Git) -> bytes:
        git, history = git.using(GIT_INDEX_FILE=self._index), self._repository.history
        if earlier and (earlier.history.staged, earlier.history.absent) == (history.staged, history.absent):
            if (index := self._own_index_if_unused()) is not None:
                return index
        else:
            if not earlier or earlier.history.absent:
                self._index.unlink(missing_ok=True)
            git.run("read-tree", "--reset", history.staged)
            if history.absent:
                git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=history.absent)
        git.maybe("update-index", "-q", "--ignore-submodules", "--refresh")  # or the task's git would read every file
        return self._index.read_bytes()

    def _own_index_if_unused(self) -> bytes | None:
        index = self._index.read_bytes()
        return index if read_regular(bytes(self.path / "index")) == index else None

    def added_though_ignored(self) -> list[bytes]:
        """What the task put in its index with `git add --force`, among others."""
        if self._own_index_if_unused() or not (index := self._read("index")) or not self._git.folder.is_dir():
            return []
        (theirs := self._cache / "tasks-index").write_bytes(index)
        (rules := self._cache / "exclude").write_bytes(self._repository.info.get("exclude", b""))
        options = ("-z", "--cached", "--ignored", "--exclude-standard", f"--exclude-from={rules}")
        return os.fsencode(self._git.using(GIT_INDEX_FILE=theirs).maybe("ls-files", *options) or "").split(b"\0")[:-1]

    def head(self) -> str | None:
        """The commit that the task left checked out."""
        head = (self._read("HEAD") or b"").strip()
        if ref := re.fullmatch(rb"ref: (refs/.+)", head):
            packed = re.search(rb"^(\w+) %s$" % re.escape(ref[1]), self._read("packed-refs") or b"", re.MULTILINE)
            head = (self._read(os.fsdecode(ref[1])) or (packed[1] if packed else b"")).strip()
        return head.decode() if re.fullmatch(rb"[0-9a-f]{40}|[0-9a-f]{64}", head) else None

    def lend_objects(self) -> list[Path]:
        """The folders with the task's objects and its history. They lead to no others, whatever the task wrote."""
        own = self.path / "objects"
        if os.path.realpath(own) != str(own) or own.is_symlink():
            return []
        remove_path(own / "info")
        for folder, folders, files in os.walk(own):
            for path in (Path(folder, name) for name in folders + files):
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    path.unlink()
        return [own, *self._cache.glob("history")]

    def _read(self, name: str) -> bytes | None:
        path = self.path / name
        return read_regular(bytes(path)) if os.path.realpath(path) == str(path) else None


def _head_files(repository: Repository) -> dict[bytes, bytes]:
    commit = f"{repository.head}\n".encode() if repository.head else b""
    if commit and not repository.branch:
        return {b"HEAD": commit}
    branch = repository.branch or b"refs/heads/main"
    return {b"HEAD": b"ref: %s\n" % branch, branch: commit}


def _mirror(root: bytes, files: Mapping[bytes, bytes]) -> None:
    """Leaves these files and no others. One that is right keeps its time, which builds may depend on."""
    folders = {*_FOLDERS, *_folders_above(files)}
    for folder in (b"", *sorted(folders)):
        prefix = folder + b"/" * bool(folder)
        make_folder(path := (root + b"/" + folder).rstrip(b"/"))
        for name in os.listdir(path):
            if prefix + name not in files and prefix + name not in folders:
                remove_path(path + b"/" + name)
    for name, content in files.items():
        if read_regular(path := root + b"/" + name) != content:
            remove_path(path)
            with open(path, "xb") as file:
                file.write(content)


def _folders_above(names: Iterable[bytes]) -> Iterator[bytes]:
    for name in names:
        while name := os.path.dirname(name):
            yield name
