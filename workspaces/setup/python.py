"""A virtualenv: what is installed in the launcher's, and the lines that install the same in a copy."""

import json
import os
import posixpath
import re
import shlex
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pitasks.machine.files import find_program
from pitasks.machine.identity import digest
from pitasks.workspaces.setup.describing import Description, read_plain, remembered, stats_of
from pitasks.workspaces.setup.plan import Installation

REQUIREMENTS = "requirements.txt"
_WHERE_TO_LOOK = re.compile(r"^(?:-i|-f|--(?:extra-)?index-url|--find-links|--trusted-host|--no-index)\b.*", re.M)
_FOR_ONE_SYSTEM = re.compile(r"""(?:sys_platform|platform_system) *== *["'](darwin|linux)["']""", re.I)
_NEEDS = re.compile(r"^Requires-Dist: *([\w.-]+)[^;\n]*(.*)", re.M)


class _Package(NamedTuple):
    name: str
    requirement: str
    # What it depends on, each with the only system on which it does, if there is one.
    needs: list[tuple[str, str | None]]
    installer: str = ""
    # For a package that was built from a folder: where that is, and when it was built.
    source: Path | None = None
    built: str = ""


def is_virtualenv(path: str | Path) -> bool:
    return os.path.exists(f"{path}/pyvenv.cfg")


def site_packages(virtualenv: Path) -> list[Path]:
    try:
        return [virtualenv / "lib" / name / "site-packages" for name in sorted(os.listdir(virtualenv / "lib"))]
    except OSError:
        return []


def describe(root: Path, virtualenv: Path, folder: str) -> Description | None:
    """`folder` is where the copy is to have its own."""
    project = (root / folder).parent
    watched = [virtualenv / "pyvenv.cfg", *(project / name for name in ("uv.lock", "poetry.lock", REQUIREMENTS))]
    return remembered(root, watched + site_packages(virtualenv), lambda: _describe(root, virtualenv, folder))


def _describe(root: Path, virtualenv: Path, folder: str) -> Description:
    project = (root / folder).parent
    config = _config(virtualenv)
    packages = [package for site in site_packages(virtualenv) for package in _installed(site, root, project)]
    tied = _for_this_system({package.name: package.needs for package in packages})
    only_here = f" ; sys_platform == '{sys.platform}'"
    pins = (one.requirement + only_here * (one.name in tied and not one.source) for one in packages)
    lines = _WHERE_TO_LOOK.findall(_text(project / REQUIREMENTS)) + sorted(pins)
    requirements = "".join(f"{line.strip()}\n" for line in lines).encode(errors="replace")
    uses_poetry = any(one.installer.lower().startswith("poetry") for one in packages)
    here, anywhere = _recipes(config, posixpath.basename(folder), project, uses_poetry)
    installation = Installation(
        kind="python",
        folder=folder,
        original=bytes(virtualenv),
        recipes=anywhere,
        marker=f"{folder}/bin/activate",
        files={f"{folder}/{REQUIREMENTS}": zlib.compress(requirements)},
        fingerprint=digest(requirements, *anywhere, *(one.built for one in packages)),
        interpreter=_interpreter(config),
    )
    return Description(installation, here, any(one.source and one.source.is_relative_to(root) for one in packages))


def interpreter_of(virtualenv: Path) -> str:
    return _interpreter(_config(virtualenv))


def _interpreter(config: Mapping[str, str]) -> str:
    found = re.match(r"\d+\.\d+", config.get("version") or config.get("version_info", ""))
    return f"python{found[0] if found else 3}"


def _config(virtualenv: Path) -> dict[str, str]:
    return dict(re.findall(r"^([\w-]+) *= *(.*?) *$", _text(virtualenv / "pyvenv.cfg"), re.M))


def _recipes(config: Mapping[str, str], name: str, project: Path, uses_poetry: bool) -> tuple[str, list[str]]:
    """For this machine, and for any. A lock file's tool goes first, as it knows the indexes, and may fail."""
    python, folder = _interpreter(config), shlex.quote(f"./{name}" if name[0] == "-" else name)
    own = os.path.join(config.get("home", ""), python)
    folder_and_flags = "--system-site-packages " * (config.get("include-system-site-packages") == "true") + folder

    def pinning(pip: str, first: str = "") -> str:
        # Resolving adds what only the worker's system needs. It fails if the launcher's versions are in conflict.
        pins = f"{pip} install -r {folder}/{REQUIREMENTS}"
        return f"({first}{pins} || {pins} --no-deps)"

    def with_pip(interpreter: str) -> str:
        first = "poetry install --no-interaction; " * (uses_poetry and (project / "poetry.lock").exists())
        return f"{shlex.quote(interpreter)} -m venv {folder_and_flags} && {pinning(f'{folder}/bin/pip', first)}"

    def with_uv(interpreter: str) -> str:
        first = "uv sync --frozen --inexact; " * ("uv" in config and (project / "uv.lock").exists())
        make = f"uv venv --allow-existing --python {shlex.quote(interpreter)} {folder_and_flags}"
        return f"{make} && {pinning('uv pip', first)}"

    tools = (with_uv, with_pip) if "uv" in config else (with_pip, with_uv)
    here = (tools[0] if find_program("uv") else with_pip)(own if os.path.exists(own) else python)
    return here, list(dict.fromkeys([*(tool(python) for tool in tools), with_pip("python3")]))


def _installed(site: Path, root: Path, project: Path) -> Iterator[_Package]:
    def local(source: Path, record: Path, is_editable: bool) -> tuple[str, Path, str]:
        """The project's own code is always editable, so that it is imported from the copy."""
        is_own = source.is_relative_to(root)
        path = f"./{os.path.relpath(source, project)}" if is_own else str(source)
        is_editable = (is_own or is_editable) and source.is_dir()
        return f"-e {shlex.quote(path)}" if is_editable else path, source, str(stats_of([record])[0][0])

    for entry in sorted(site.iterdir()) if site.is_dir() else ():
        name = _normal(entry.stem.partition("-")[0])
        if entry.suffix == ".egg-link" and (target := _text(entry).splitlines()):
            requirement, source, built = local(Path(*target[:2]).resolve(), entry, True)
            yield _Package(_normal(entry.stem), requirement, [], "", source, built)
        elif entry.suffix in (".dist-info", ".egg-info") and name != "pkg-resources":  # Debian's is on no index.
            headers = (_text(entry / "METADATA") or _text(entry / "PKG-INFO")).partition("\n\n")[0]
            if not (version := re.search(r"^Version: *(\S+)", headers, re.M)):
                continue
            needs = [(_normal(needed), _system_of(marker)) for needed, marker in _NEEDS.findall(headers)]
            package = _Package(name, f"{name}=={version[1]}", needs, _text(entry / "INSTALLER"))
            origin = _origin(entry)
            if (url := urlsplit(origin.get("url", ""))).scheme == "file" and "vcs_info" not in origin:
                is_editable = bool(origin.get("dir_info", {}).get("editable"))
                requirement, source, built = local(Path(unquote(url.path)).resolve(), entry / "RECORD", is_editable)
                package = package._replace(requirement=requirement, source=source, built=built)
            elif origin:
                package = package._replace(requirement=f"{name} @ {_exact_url(origin)}")
            yield package


def _origin(entry: Path) -> dict[str, Any]:
    """Where a package came from, unless that was an index."""
    try:
        origin = json.loads(read_plain(entry / "direct_url.json"))
    except ValueError:
        return {}
    return origin if isinstance(origin, dict) and isinstance(origin.get("url"), str) else {}


def _exact_url(origin: Mapping[str, Any]) -> str:
    control = origin.get("vcs_info")
    url = f"{control['vcs']}+{origin['url']}@{control['commit_id']}" if control else origin["url"]
    return url + f"#subdirectory={origin.get('subdirectory')}" * bool(origin.get("subdirectory"))


def _system_of(marker: str) -> str | None:
    found = _FOR_ONE_SYSTEM.search(marker)
    return found[1].lower() if found and " or " not in marker else None


def _for_this_system(needs: Mapping[str, list[tuple[str, str | None]]]) -> set[str]:
    """The packages that are there only because the launcher is a Mac, say. Another system can't install them."""

    def reachable(names: Iterable[str]) -> set[str]:
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) in needs and name not in found:
                found.add(name)
                waiting += [needed for needed, system in needs[name] if not system]
        return found

    tied = reachable(needed for edges in needs.values() for needed, system in edges if system == sys.platform)
    return tied - reachable(needs.keys() - tied)


def without_absent(requirements: bytes) -> tuple[bytes, list[str]]:
    """On a worker: leaves out the packages that the launcher has from paths which aren't here, and names those."""
    lines = requirements.decode().splitlines(keepends=True)
    paths = {line: shlex.split(line)[1] if line.startswith("-e ") else line.strip() for line in lines}
    absent = {line: path for line, path in paths.items() if path.startswith("/") and not os.path.exists(path)}
    return "".join(line for line in lines if line not in absent).encode(), list(absent.values())


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _text(path: Path) -> str:
    return read_plain(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
