"""The environment in a copy: nothing in it leads to the launcher's packages, and the copy's own come first."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from string import Template

from pitasks.workspaces.setup.plan import Installation, Setup

Variables = dict[bytes, bytes]

_SEARCH_PATHS = (b"PATH", b"PYTHONPATH", b"NODE_PATH")
_NAMING_A_VIRTUALENV = (b"VIRTUAL_ENV", b"UV_PROJECT_ENVIRONMENT", b"UV_PYTHON")
# These would have an installer put the packages somewhere else, or leave some out.
_MISLEADING = b"PIP_TARGET PIP_PREFIX PIP_USER UV_SYSTEM_PYTHON UV_PYTHON CONDA_DEFAULT_ENV NODE_ENV".split()
_OWN_CODE = os.fsencode(Path(__file__).with_name("own_code"))
# How a machine reaches the registries.
_REGISTRY_PREFIXES = (b"PIP_", b"UV_", b"POETRY_", b"NPM_CONFIG_", b"YARN_", b"COREPACK_", b"SSL_CERT_")
_REGISTRY_SUFFIXES = (b"_PROXY", b"_CA_BUNDLE", b"_CA_CERTS")
# Spares an installer its retries, and lets it use what it has cached.
OFFLINE = {b"UV_OFFLINE": b"1", b"PIP_RETRIES": b"0", b"npm_config_offline": b"true", b"YARN_ENABLE_NETWORK": b"0"}


def moved(path: bytes, installations: Iterable[Installation], root: Path) -> bytes | None:
    """The copy's counterpart of a path in one of the launcher's installations."""
    for one in installations:
        for spelling in (os.path.normpath(path), os.path.join(_real(os.path.dirname(path)), os.path.basename(path))):
            if (rest := _below(spelling, one.original)) is not None:
                return bytes(root / one.folder) + rest
    return None


def _real(path: bytes) -> bytes:
    return os.path.realpath(path) if path.startswith(b"/") else path


def _below(path: bytes, folder: bytes) -> bytes | None:
    return path[len(folder) :] if (path + b"/").startswith(folder + b"/") else None


def for_copy(variables: Variables, setup: Setup, original: bytes, root: Path, *, is_beside: bool) -> Variables:
    """`is_beside` is whether the original is on this machine."""

    def in_copy(entry: bytes) -> bytes:
        rest = _below(entry, original)
        return bytes(root) + rest if rest is not None and os.path.exists(bytes(root) + rest) else entry

    def is_launchers(path: bytes) -> bool:
        """Only a few entries are worth following through links."""
        is_likely = any(os.path.basename(one.original) in path for one in setup.installations)
        return is_likely and moved(path, setup.installations, root) is not None

    changed = dict(variables)
    for name in variables.keys() & _SEARCH_PATHS:
        changed[name] = b":".join(in_copy(one) for one in variables[name].split(b":") if not is_launchers(one))
    for name in variables.keys() & _NAMING_A_VIRTUALENV:
        if is_launchers(variables[name]):
            del changed[name]
    if is_beside and setup.is_python:
        changed[b"PITASKS_ORIGINAL"] = original
        changed[b"PYTHONPATH"] = b":".join(filter(None, [_OWN_CODE, changed.get(b"PYTHONPATH")]))
    return changed


def activated(variables: Variables, installations: Iterable[Installation], root: Path) -> Variables:
    """The last comes first on PATH."""
    changed = dict(variables)
    for one in installations:
        changed[b"PATH"] = bytes(root / one.programs) + b":" + changed.get(b"PATH", os.fsencode(os.defpath))
        if one.kind == "python":
            changed[b"VIRTUAL_ENV"] = bytes(root / one.folder)
            changed.pop(b"PYTHONHOME", None)
            if os.path.basename(one.folder) != ".venv" or b"UV_PROJECT_ENVIRONMENT" in changed:
                changed[b"UV_PROJECT_ENVIRONMENT"] = changed[b"VIRTUAL_ENV"]
    return changed


def with_projects(variables: Variables, own: Mapping[str, str]) -> Variables:
    """The project's own values, in which $NAME stands for a variable."""
    if not own:
        return variables
    known = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    return variables | {name.encode(): os.fsencode(Template(text).safe_substitute(known)) for name, text in own.items()}


def for_installer(variables: Variables, installation: Installation, root: Path) -> Variables:
    kept = {name: value for name, value in variables.items() if name not in _MISLEADING}
    return activated(kept, [installation], root)


def registry_settings() -> Variables:
    """This worker's own, which a task from another machine doesn't otherwise see."""
    return {
        name: value
        for name, value in os.environb.items()
        if name.upper().startswith(_REGISTRY_PREFIXES) or name.upper().endswith(_REGISTRY_SUFFIXES)
    }
