"""A node_modules: the lock file that gives the launcher's versions, and the lines that install from it."""

import json
import posixpath
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pitasks.machine.files import find_program
from pitasks.machine.identity import digest
from pitasks.workspaces.git import Git
from pitasks.workspaces.project import Project
from pitasks.workspaces.setup.describing import Description, read_plain, remembered
from pitasks.workspaces.setup.plan import Installation

FOLDER = "node_modules"
# These make up most of a lock file, and choose no version.
_NOT_NEEDED = ("integrity", "license", "funding", "deprecated")


class _Tool(NamedTuple):
    name: str
    marker: str  # what it writes when it has installed
    lock: str
    recipe: str
    package: str  # for a machine that lacks it, if the project names no version
    installed_lock: str | None = None  # its own record of the versions that are there


_NPM = "{0} install --no-save --package-lock --no-audit --no-fund"
_TOOLS = (
    _Tool(
        "pnpm",
        f"{FOLDER}/.modules.yaml",
        "pnpm-lock.yaml",
        "{0} install --prefer-frozen-lockfile --no-frozen-lockfile",
        "pnpm@9",
        f"{FOLDER}/.pnpm/lock.yaml",
    ),
    _Tool("yarn", f"{FOLDER}/.yarn-integrity", "yarn.lock", "{0} install --pure-lockfile --non-interactive", "yarn@1"),
    _Tool("yarn", f"{FOLDER}/.yarn-state.yml", "yarn.lock", "{0} install --no-immutable", "@yarnpkg/cli-dist@4"),
    _Tool("yarn", ".pnp.cjs", "yarn.lock", "{0} install --no-immutable", "@yarnpkg/cli-dist@4"),
    _Tool(
        "npm",
        f"{FOLDER}/.package-lock.json",
        "package-lock.json",
        f"{_NPM} || {_NPM} --legacy-peer-deps",
        "",
        f"{FOLDER}/.package-lock.json",
    ),
)


def describe(project: Project, within: str) -> Description | None:
    """Of the folder `within`, which has a package.json. None if nothing is installed there, or if git tracks it."""
    here = project.root / within
    markers = [here / tool.marker for tool in _TOOLS]
    watched = [*markers, *dict.fromkeys(here / tool.lock for tool in _TOOLS)]
    return remembered(project.root, watched, lambda: _describe(project, within))


def _describe(project: Project, within: str) -> Description | None:
    here = project.root / within
    used = [tool for tool in _TOOLS if (here / tool.marker).is_file()]
    tool = max(used, key=lambda one: (here / one.marker).stat().st_mtime, default=None)
    git = Git(here)
    if tool is None or (project.is_repository and git.maybe("ls-files", "--", tool.marker)):
        return None
    lock = read_plain(here / tool.lock)
    is_sent = bool(lock) and not (project.is_repository and git.maybe("check-ignore", "--", tool.lock))
    installed = read_plain(here / tool.installed_lock) if tool.installed_lock else b""
    wanted = _npm_lock(lock, installed) if tool.name == "npm" else installed or lock
    carried = _lighter(wanted) if tool.name == "npm" else wanted
    recipes = [tool.recipe.format(tool.name)]
    if tool.package:
        recipes.append(tool.recipe.format(f"npx --yes --package {_package(tool, here)} {tool.name}"))
    # Where the copy has the right lock file, no content is needed, but the recipe must not leave it changed.
    content = b"" if is_sent and wanted == lock else zlib.compress(carried)
    installation = Installation(
        kind="node",
        folder=posixpath.join(within, FOLDER),
        original=bytes(here / FOLDER),
        recipes=recipes,
        marker=posixpath.join(within, tool.marker),
        files={posixpath.join(within, tool.lock): content} if wanted else {},
        fingerprint=digest(wanted, *recipes),
    )
    return Description(installation, recipes[0] if find_program(tool.name) else recipes[-1])


def _package(tool: _Tool, folder: Path) -> str:
    """The version that package.json asks for, else the one that pnpm says that it was."""
    texts = (read_plain(folder / name).decode(errors="replace") for name in ("package.json", tool.marker))
    found = re.search(rf"""packageManager"?: *"?{tool.name}@(\d[\w.-]*)""", "".join(texts))
    return f"{tool.package.rpartition('@')[0]}@{found[1]}" if found else tool.package


def _npm_lock(lock: bytes, installed: bytes) -> bytes:
    """The project's lock file is better where it is true, since it also lists what only other systems need."""
    locked, present = _packages(lock), _packages(installed)
    agrees = all(locked.get(path, {}).get("version") == one.get("version") for path, one in present.items())
    return lock if lock and agrees else installed


def _lighter(lock: bytes) -> bytes:
    packages = {
        path: {key: value for key, value in one.items() if key not in _NOT_NEEDED}
        for path, one in _packages(lock).items()
    }
    return json.dumps({"lockfileVersion": 3, "requires": True, "packages": {"": {}} | packages}).encode()


def _packages(lock: bytes) -> dict[str, dict[str, Any]]:
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        return {path: dict(one) for path, one in json.loads(lock)["packages"].items()}
    return {}
