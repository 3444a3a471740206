"""Keeps git from converting files, so that a workspace deals in the bytes that are on disk.

Line-end settings, filters, `ident` and encodings each store something other than the file, and not all can be undone.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pitasks.machine.files import write_atomically
from pitasks.workspaces.git import Git

# In `info/attributes`, this outranks every .gitattributes file and setting.
_NO_CONVERSION = "* -text -ident !filter !working-tree-encoding\n"


class IndexEntry(NamedTuple):
    """One file in git's index."""

    mode: str
    blob: str

    @property
    def is_regular(self) -> bool:
        return self.mode.startswith("100")


def entries(git: Git, *pathspecs: str) -> dict[str, IndexEntry]:
    rows = (row.partition("\t") for row in git.names("ls-files", "-z", "--stage", "--", *pathspecs))
    return {name: IndexEntry(about[:6], about[7:-2]) for about, _, name in rows}


def make_repository(path: Path, object_format: str) -> None:
    """A bare repository that converts nothing, unless there is one. Several processes may do this at once."""
    if (path / "HEAD").exists():
        return
    for name in ("objects/info", "objects/pack", "refs", "info"):
        (path / name).mkdir(parents=True, exist_ok=True)
    # This machine's own ignore rules must not hide a task's changes.
    settings = [(b"core.bare", b"true"), (b"core.excludesFile", os.fsencode(os.devnull))]
    write_atomically(path / "config", configuration(object_format, path / "refs", settings))
    write_atomically(path / "info/attributes", _NO_CONVERSION.encode())
    write_atomically(path / "HEAD", b"ref: refs/heads/main\n")


def configuration(object_format: str, nearby: Path, settings: Iterable[tuple[bytes, bytes]]) -> bytes:
    """A repository's `config`. `nearby` is a folder on its disk, with a name in lower case."""
    is_usual, ignores_case = object_format == "sha1", nearby.with_name(nearby.name.upper()).exists()
    basics = [(b"core.repositoryformatversion", b"0" if is_usual else b"1")]
    basics += [] if is_usual else [(b"extensions.objectformat", object_format.encode())]
    lines = []
    for name, value in (*basics, *settings, (b"core.ignorecase", b"true" if ignores_case else b"false")):
        section, *middle, key = name.split(b".")
        heading = b" ".join([section, *[_quoted(b".".join(middle))] * bool(middle)])
        lines.append(b"[%s]\n\t%s = %s\n" % (heading, key, _quoted(value)))
    return b"".join(lines)


def _quoted(text: bytes) -> bytes:
    return b'"%s"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
