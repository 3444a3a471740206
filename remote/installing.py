"""Sends this very pitasks to a machine, and has installer.py set it up there."""

import io
import os
import re
import shlex
import tomllib
import zipfile
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path

from pitasks.broker.private.added import AddedMachine
from pitasks.machine.identity import digest
from pitasks.records.version import VERSION
from pitasks.remote import installer
from pitasks.remote.ssh import Ssh, StepFailed, Unreachable

_PACKAGE = Path(__file__).parents[1]
# Subagents in Claude Code and Codex get their tools through it.
_EXTRA = "mcp"
_NO_PYTHON, SSH_FAILED = 3, 255
_PYTHONS = 'python3 python3.15 python3.14 python3.13 python3.12 python3.11 "$(uv python find ">=3.11" 2>/dev/null)"'


def root_of(machine: AddedMachine) -> str:
    """All that pitasks keeps there, as a word for sh."""
    return f'"$HOME"/.local/share/pitasks/{machine.id}'


def build_of(machine: AddedMachine) -> str:
    return f"{root_of(machine)}/builds/{build_name()}"


@cache
def build_name() -> str:
    """The version's number is too coarse: the door holds the machine to this code's scripts."""
    return f"{VERSION}-{digest(*(part for file in _files().items() for part in file), *requirements())[:10]}"


def install(ssh: Ssh, progress: Callable[[str], object]) -> None:
    source, name = Path(installer.__file__).read_bytes(), ssh.machine.name
    arguments = f"{root_of(ssh.machine)} {build_name()}"
    # The requirements go in the program, since some shells would take their `!` for history.
    source = f"import sys; sys.argv += {requirements()!r}\n".encode() + source
    start = shlex.quote(f"import sys; exec(sys.stdin.buffer.read({len(source)}))")
    is_new_enough = shlex.quote("import sys, venv; sys.exit(sys.version_info < (3, 11))")
    line = (
        f'for python in {_PYTHONS}; do "$python" -c {is_new_enough} </dev/null 2>/dev/null '
        f'&& exec "$python" -I -c {start} {arguments}; done; exit {_NO_PYTHON}'
    )
    progress(f"sending pitasks {VERSION}")
    code, said = ssh.run(line, source + _zip(_files()), progress)
    if code == installer.NO_PIP and (pip := installer.bundled_pip()):
        code, said = ssh.run(line, source + _zip(_files() | {installer.SENT_PIP: pip.read_bytes()}), progress)
    if code == SSH_FAILED:
        raise Unreachable(f"send pitasks to {name}", said or "the connection dropped", "try again")
    if code == _NO_PYTHON:
        fix = "install one there; with no root, `uv python install` does"
        raise StepFailed(f"find Python on {name}", "it has no Python 3.11 or later on its PATH", fix)
    if code == installer.NO_PIP:
        raise StepFailed(f"install on {name}", "its Python has no pip", "install python3-venv there")
    if code == installer.PIP_FAILED:
        fix = "see that pip there can reach PyPI, or name a mirror or a folder of wheels in its pip.conf"
        raise StepFailed(f"install the dependencies on {name}", said, fix)
    if code:
        raise StepFailed(f"install on {name}", said, "see that its home folder can be written, and has room")


@cache
def _files() -> dict[str, bytes]:
    found = {}
    for folder, inner, names in os.walk(_PACKAGE, followlinks=True):
        inner[:] = sorted(name for name in inner if name != "__pycache__" and not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            found[str(path.relative_to(_PACKAGE.parent))] = path.read_bytes()
    return found


@cache
def requirements() -> list[str]:
    checkout = Path(__file__).resolve().parents[1] / "pyproject.toml"
    if checkout.exists():  # An editable install, whose metadata is as old as that.
        project = tomllib.loads(checkout.read_text())["project"]
        return [*project["dependencies"], *project["optional-dependencies"][_EXTRA]]
    listed = [re.sub(rf"(;| and) extra == .{_EXTRA}.$", "", one) for one in metadata.requires("pitasks") or ()]
    return [one for one in listed if "extra ==" not in one]


def _zip(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()
