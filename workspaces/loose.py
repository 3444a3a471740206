"""Writes git's blobs and trees, one file each. For the few that an edit makes, starting git would cost more."""

import hashlib
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

FOLDER, LINK, PROGRAM, PLAIN = 0o40000, 0o120000, 0o100755, 0o100644

# By name, each one's mode as git has it, and its id.
Entries = Mapping[bytes, tuple[int, bytes]]


def git_mode(mode: int) -> int:
    return LINK if stat.S_ISLNK(mode) else PROGRAM if mode & stat.S_IXUSR else PLAIN


def tree_content(entries: Entries) -> bytes:
    ordered = sorted(entries.items(), key=lambda item: item[0] + b"/" * (item[1][0] == FOLDER))
    return b"".join(b"%o %s\0%s" % (mode, name, its_id) for name, (mode, its_id) in ordered)


def tree_entries(content: bytes, id_size: int) -> Iterator[tuple[bytes, tuple[int, bytes]]]:
    at = 0
    while at < len(content):
        end = content.index(0, at)
        mode, _, name = content[at:end].partition(b" ")
        at = end + 1 + id_size
        yield name, (int(mode, 8), content[end + 1 : at])


class LooseObjects:
    """Ids are raw bytes here. With no folder, it only works them out."""

    def __init__(self, object_format: str, folder: str | None) -> None:
        self._format, self._folder = object_format, folder
        self.present: set[bytes] = set()  # what needn't be written

    def add(self, kind: bytes, content: bytes) -> bytes:
        its_id = self.id_of(kind, len(content), [content])
        return self.write(kind, len(content), [content]) if self.lacks(its_id) else its_id

    def lacks(self, its_id: bytes) -> bool:
        return bool(self._folder) and its_id not in self.present

    def id_of(self, kind: bytes, size: int, chunks: Iterable[bytes]) -> bytes:
        summed = hashlib.new(self._format, b"%s %d\0" % (kind, size))
        for chunk in chunks:
            summed.update(chunk)
        return summed.digest()

    def write(self, kind: bytes, size: int, chunks: Iterable[bytes]) -> bytes:
        summed, packer = hashlib.new(self._format), zlib.compressobj(1)
        draft = f"{self._folder}/tmp_obj_{os.urandom(6).hex()}"
        try:
            with open(draft, "xb") as file:
                for chunk in chain([b"%s %d\0" % (kind, size)], chunks):
                    summed.update(chunk)
                    file.write(packer.compress(chunk))
                file.write(packer.flush())
            name = summed.hexdigest()
            os.makedirs(f"{self._folder}/{name[:2]}", exist_ok=True)
            os.replace(draft, f"{self._folder}/{name[:2]}/{name[2:]}")
        except BaseException:
            if os.path.exists(draft):
                os.unlink(draft)
            raise
        self.present.add(summed.digest())
        return summed.digest()
