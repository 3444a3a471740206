"""A project at one moment, as its task's spec carries it."""

import os
from pathlib import Path

from msgspec import Struct

from pitasks.broker.workspaces import Pack
from pitasks.workspaces import format_of
from pitasks.workspaces.objects import ObjectStore


class Parcel(Struct, frozen=True):
    """A pack that is small enough to ride in the spec, which saves both sides their round trips."""

    label: Pack
    content: bytes


class Snapshot(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    root: bytes
    prefix: bytes  # the launch's directory, below the root
    files: str  # a git tree
    layout: str | None = None  # another; see layout.py
    head: str | None = None
    store: bytes = b""  # the folder that has the trees on the launcher's machine
    skipped: tuple[bytes, ...] = ()  # the first of the ignored paths that a task might miss
    parcel: Parcel | None = None
    fresh: bool = False
    exact: bool = False  # `files` holds the bytes on disk. In format 1 it held what git converts them to

    # Format 1 had these in place of a layout.
    staged: str | None = None
    committed: str | None = None
    head_object: bytes | None = None
    ignores: bytes = b""
    identity: dict[str, bytes] = {}

    @property
    def trees(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.files, self.layout, self.staged, self.committed))))

    @property
    def object_format(self) -> str:
        return format_of(self.files)

    @property
    def folder(self) -> Path:
        return Path(os.fsdecode(self.root))

    @property
    def launchers_store(self) -> ObjectStore:
        return ObjectStore(Path(os.fsdecode(self.store)), self.object_format)
