"""What makes a copy the same project, beyond its files. It travels as a git tree, so only its changes are sent."""

import msgspec
from msgspec import Struct

from pitasks.workspaces import loose
from pitasks.workspaces.loose import LooseObjects

BLOB = "layout"


class History(Struct, frozen=True, omit_defaults=True):
    """A repository's index, and those of its commits that go to another machine."""

    staged: str  # a tree
    absent: bytes = b""  # tracked paths that are not checked out, each ending in NUL
    pack: str | None = None  # a blob that is a pack, with the commits and their tags
    trees: tuple[str, ...] = ()  # these bring the commits' files
    tags: bytes = b""  # as in `packed-refs`
    shallow: bytes = b""


class Repository(Struct, frozen=True, omit_defaults=True):
    history: History
    head: str | None = None
    branch: bytes | None = None
    settings: tuple[tuple[bytes, bytes], ...] = ()
    info: dict[str, bytes] = {}  # the files of `.git/info`. `exclude` has the user's global patterns too
    # A copy on the launcher's machine has the whole history, and all the settings.
    folder: bytes = b""
    refs: bytes = b""
    shallow: bytes = b""


class Layout(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Paths are from the root, and a folder's ends in a slash."""

    repositories: dict[bytes, Repository] = {}
    modes: dict[bytes, dict[bytes, int]] = {}  # by folder, as an inventory has them
    empty_folders: tuple[bytes, ...] = ()
    leave_out: bytes = b""

    def store(self, objects: LooseObjects) -> str:
        """Returns the id of a tree that has it, and every object that it names."""
        entries = {BLOB.encode(): (loose.PLAIN, objects.add(b"blob", msgspec.msgpack.encode(self)))}
        for number, path in enumerate(sorted(self.repositories)):
            history = self.repositories[path].history
            entries |= {tree.encode(): (loose.FOLDER, bytes.fromhex(tree)) for tree in history.trees}
            if history.pack:
                entries[b"history-%d" % number] = loose.PLAIN, bytes.fromhex(history.pack)
        return objects.add(b"tree", loose.tree_content(entries)).hex()
