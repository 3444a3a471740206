"""Finds the launcher's virtualenvs and node_modules. It runs at every launch, so it starts no program."""

import base64
import hashlib
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pitasks.workspaces.project import Project
from pitasks.workspaces.setup import node, python
from pitasks.workspaces.setup.describing import Description
from pitasks.workspaces.setup.plan import Installation

_PYTHON_PROJECT = {"pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"}
_USUAL_NAMES = (".venv", "venv")
# In each folder from the root to the launch's, this many subfolders are looked at.
_MOST_SUBFOLDERS = 64


class Found(NamedTuple):
    installations: list[Installation]  # outermost first
    # Patterns for what must not be copied, since it leads back to the original tree.
    leave_out: list[str]
    is_python: bool


class _Folder(NamedTuple):
    path: str
    names: set[str]
    subfolders: list[str]


def find(project: Project, active: bytes, *, travels: bool) -> Found:
    """In the folders from the root to the launch's, and in their subfolders. `active` is the active virtualenv."""
    root, parts = project.root, Path(project.prefix).parts
    on_the_way = list(filter(str.isprintable, ("/".join(parts[:depth]) for depth in range(len(parts) + 1))))
    chain = [_list(root, path) for path in on_the_way]
    below = [path for folder in chain for path in folder.subfolders if path not in on_the_way]
    virtualenvs = [path for path in below if _is_only_a_virtualenv(f"{root}/{path}")]
    below = [path for path in below if not (path in virtualenvs or os.path.basename(path) == node.FOLDER)]
    virtualenvs += [f"{path}/.venv" for path in below if python.is_virtualenv(f"{root}/{path}/.venv")]
    python_projects = [folder for folder in chain if folder.names & _PYTHON_PROJECT]
    described = {one.installation.project: one for one in _in_tree(root, virtualenvs, active)}
    if outside := _outside(root, python_projects, active, described, travels):
        described[outside.installation.project] = outside
    packages = [folder.path for folder in chain if "package.json" in folder.names]
    packages += [path for path in below if os.path.exists(f"{root}/{path}/package.json")]
    installations = [
        replace(
            one.installation,
            recipes=one.installation.recipes if travels else [one.recipe_here],
            is_on_path=one.installation.project in on_the_way or one.installation.original == active,
        )
        for one in (*described.values(), *(node.describe(project, path) for path in packages))
        if one
    ]
    installations.sort(key=lambda one: one.folder.count("/"))
    markers = [one.marker for one in installations if not one.marker.startswith(f"{one.folder}/")]
    made = {*virtualenvs, *(one.folder for one in installations), *markers}
    return Found(installations, sorted(map(_exactly, made)), bool(python_projects or described))


def _is_only_a_virtualenv(path: str) -> bool:
    """After `python -m venv .`, a folder of the project's own files is one too, and must still be copied."""
    return python.is_virtualenv(path) and not any(name.endswith((".py", ".toml")) for name in os.listdir(path))


def _list(root: Path, path: str) -> _Folder:
    entries = []
    with suppress(OSError), os.scandir(root / path) as scan:
        entries = list(scan)
    names = [
        entry.name
        for entry in entries
        if (entry.is_dir(follow_symlinks=False) or (entry.name in _USUAL_NAMES and entry.is_symlink()))
        and entry.name.isprintable()
        and entry.name != ".git"
    ]
    names.sort(key=lambda name: ("env" not in name, name))
    subfolders = [posixpath.join(path, name) for name in names[:_MOST_SUBFOLDERS]]
    return _Folder(path, {entry.name for entry in entries}, subfolders)


def _in_tree(root: Path, virtualenvs: list[str], active: bytes) -> Iterator[Description]:
    """One for each folder that has any: the active one, else the one with the most usual name."""

    def preference(path: str) -> tuple[bool, bool, str]:
        return not _is_same(root / path, active), posixpath.basename(path) not in _USUAL_NAMES, path

    chosen = {posixpath.dirname(path): path for path in sorted(virtualenvs, key=preference, reverse=True)}
    for path in chosen.values():
        if description := python.describe(root, root / path, path):
            if _is_same(root / path, active):
                description.installation.original = active
            yield description


def _outside(
    root: Path, projects: list[_Folder], active: bytes, in_tree: dict[str, Description], travels: bool
) -> Description | None:
    """A virtualenv that is kept elsewhere is the project's if it has the project's code, or if nothing else is."""
    if any(one.installation.original == active for one in in_tree.values()):
        return None
    within = projects[-1].path if projects else ""
    folder = posixpath.join(within, ".venv")
    if active and python.is_virtualenv(path := Path(os.fsdecode(active))):
        description = python.describe(root, path, folder)
        if description and (description.has_own_code or (travels and projects and not in_tree)):
            return description
    uses_poetry = projects and "poetry.lock" in projects[-1].names and within not in in_tree
    return python.describe(root, made, folder) if uses_poetry and (made := _poetrys(root / within)) else None


def _poetrys(project: Path) -> Path | None:
    """By default Poetry keeps a project's virtualenv in its cache, under a digest of the project's path."""
    import platformdirs

    cache = os.environ.get("POETRY_CACHE_DIR") or platformdirs.user_cache_dir("pypoetry")
    code = base64.urlsafe_b64encode(hashlib.sha256(bytes(project)).digest()).decode()[:8]
    made = Path(os.environ.get("POETRY_VIRTUALENVS_PATH") or f"{cache}/virtualenvs").glob(f"*-{code}-py*")
    return max(made, key=os.path.getmtime, default=None)


def _is_same(path: Path, other: bytes) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:
        return False


def _exactly(path: str) -> str:
    """As a gitignore pattern."""
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{path}")
