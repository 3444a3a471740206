"""Writing into a copy from outside its sandbox, where a link that a task left must not lead anywhere else."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pitasks.machine.files import remove_path, write_atomically
from pitasks.workspaces.setup import python
from pitasks.workspaces.setup.describing import read_plain
from pitasks.workspaces.setup.plan import Installation


def make_way(root: Path, name: str) -> Path:
    """Returns the path, at which there is now nothing, in real folders below the root."""
    *folders, last = parts = name.split("/")
    if {"", ".", "..", ".git"} & {part.lower() for part in parts}:
        raise OSError(f"{name!r} is not a path inside the project")
    path = root
    for folder in folders:
        path /= folder
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
            path.mkdir()
    path /= last
    remove_path(path)
    return path


def remove(root: Path, name: str) -> None:
    if os.path.lexists(root / name) and os.path.realpath((root / name).parent) == str((root.resolve() / name).parent):
        make_way(root, name)


def clear(root: Path, installation: Installation) -> None:
    remove(root, installation.folder)
    remove(root, installation.marker)


@contextmanager
def files_laid(root: Path, installation: Installation) -> Iterator[list[str]]:
    """For as long as a recipe runs, so that none shows in the patch. Yields what had to be left out of them."""
    before = {name: read_plain(root / name) for name in installation.files}
    left_out: list[str] = []
    for name, compressed in installation.files.items():
        if compressed:
            content = zlib.decompress(compressed)
            if installation.kind == "python":
                content, left_out = python.without_absent(content)
            make_way(root, name).write_bytes(content)
    try:
        yield left_out
    finally:
        for name, content in before.items():
            if not content:
                remove(root, name)
            elif content != read_plain(root / name):
                write_atomically(make_way(root, name), content)
