"""Which of a project's files the user has accepted, as they stood when `pitasks trust` ran.

The record is in the user's state folder, so nothing that a repository holds can vouch for itself.
"""

import hashlib
import os
from pathlib import Path

from pitasks.machine.files import remove_path
from pitasks.machine.settings import state_dir


def is_trusted(project: Path, file: Path, content: bytes) -> bool:
    """Whether exactly this content was accepted. Pass the bytes that you will use, not a second reading."""
    return _mark(project, file, content).exists()


def accept(project: Path, file: Path, content: bytes) -> None:
    """Trust this content of the file, in place of any that was accepted before."""
    mark = _mark(project, file, content)
    mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mark.touch()
    for earlier in mark.parent.iterdir():
        if earlier != mark:
            earlier.unlink(missing_ok=True)


def revoke(project: Path) -> None:
    """Trust nothing in the project."""
    remove_path(_folder(project))


def _folder(project: Path) -> Path:
    return state_dir() / "trusted" / _digest(os.fsencode(project.resolve()))


def _mark(project: Path, file: Path, content: bytes) -> Path:
    return _folder(project) / _digest(os.fsencode((project / file).resolve())) / _digest(content)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
