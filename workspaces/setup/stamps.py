"""What has been set up in a warm copy. It still counts while its inputs are the same and no task has changed it."""

import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.machine.identity import digest
from pitasks.records.errors import PitasksError
from pitasks.workspaces.project_file import NAME, ProjectSettings
from pitasks.workspaces.setup import python
from pitasks.workspaces.setup.describing import Stat, read_plain, stats_of
from pitasks.workspaces.setup.plan import Installation


class _Made(msgspec.Struct):
    fingerprint: str
    stats: list[Stat]
    # Looked at only if the stats differ, as they do once a tool has put a cache among the packages.
    packages: str
    caveats: list[str]


class _Stamps(msgspec.Struct):
    installations: dict[str, _Made] = {}
    command: str | None = None


class Stamps:
    def __init__(self, root: Path, private: Path) -> None:
        self._root, self._path = root, private / "set-up"
        try:
            self._stamps = msgspec.msgpack.decode(read_or_empty(self._path), type=_Stamps)
        except msgspec.DecodeError:
            self._stamps = _Stamps()

    def caveats(self, installation: Installation) -> list[str] | None:
        """How the copy's differs from the launcher's. None if it must be made."""
        made = self._stamps.installations.get(installation.folder)
        if not made or made.fingerprint != installation.fingerprint:
            return None
        if made.stats != stats_of(self._watched(installation)):
            if made.packages != self._packages(installation):
                return None
            self.record(installation, made.caveats)
        return made.caveats

    def record(self, installation: Installation, caveats: list[str]) -> None:
        stats, packages = stats_of(self._watched(installation)), self._packages(installation)
        self._stamps.installations[installation.folder] = _Made(installation.fingerprint, stats, packages, caveats)
        self._save()

    def forget(self, installation: Installation | None = None) -> None:
        """Before it is made, in case that is cut short. The project's command may have added to it."""
        if installation:
            self._stamps.installations.pop(installation.folder, None)
        self._stamps.command = None
        self._save()

    def has_run(self, inputs: str | None) -> bool:
        return inputs is not None and inputs == self._stamps.command

    def record_run(self, inputs: str | None) -> None:
        self._stamps.command = inputs
        self._save()

    def _save(self) -> None:
        write_atomically(self._path, msgspec.msgpack.encode(self._stamps))

    def _watched(self, installation: Installation) -> list[Path]:
        folder, marker = self._root / installation.folder, self._root / installation.marker
        if installation.kind == "python":
            return [marker, folder / "bin" / "python", *python.site_packages(folder)]
        return [marker, folder]

    def _packages(self, installation: Installation) -> str:
        watched = self._watched(installation)
        names = [name for path in watched if path.is_dir() for name in os.listdir(path) if name[0] not in "._"]
        return digest(read_plain(watched[0]), str(list(map(os.path.exists, watched))), *sorted(names))


def inputs_of_command(root: Path, settings: ProjectSettings) -> str | None:
    """A digest of the project's `setup` and all that it depends on. None if it doesn't say what that is."""
    if settings.setup_inputs is None:
        return None
    files = [path for pattern in settings.setup_inputs for path in _matches(root, pattern)]
    return digest(msgspec.json.encode([settings.setup, settings.env]), *files, *(_hash(root / path) for path in files))


def _matches(root: Path, pattern: str) -> Iterable[str]:
    """A folder stands for all that is in it."""
    patterns = (pattern.strip("/"), f"{pattern.strip('/')}/**")
    found = {path for one in patterns for path in glob.glob(one, root_dir=root, recursive=True, include_hidden=True)}
    if not (files := sorted(path for path in found if (root / path).is_file())):
        # Otherwise a misspelling would keep `setup` from ever running again.
        raise PitasksError(f"{pattern!r}, in the `setup_inputs` of {NAME}, matches no file of the copy; correct it")
    return files


def _hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
