"""Runs on the other machine before pitasks is there, so it uses only the standard library.

Its arguments are the folder to install in, the build's name and the requirements. Its stdin has the package, and
perhaps a pip, as a zip file. Each build is a small environment of its own, which borrows the dependencies from a
second one. So an upgrade replaces no file under a running worker, and seldom needs pip.
"""

import fcntl
import hashlib
import io
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

NO_PIP, PIP_FAILED = 4, 5
SENT_PIP = "pip.whl"


def bundled_pip() -> Path | None:
    """Debian and Ubuntu have it only with python3-venv, which takes root to install."""
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR")]
    if (ensurepip := find_spec("ensurepip")) and ensurepip.origin:
        folders.append(Path(ensurepip.origin).with_name("_bundled"))
    return next((wheel for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl")), None)


def _say(text: str) -> None:
    print(f"pitasks: {text}", flush=True)


def _new_environment(folder: Path) -> Path:
    """Returns the folder for its packages."""
    venv.EnvBuilder(clear=True, symlinks=True).create(folder)
    return next(folder.glob("lib/*/site-packages"))


def _install_dependencies(root: Path, requirements: list[str], sent: zipfile.ZipFile) -> Path:
    name = hashlib.sha256(repr([sys.version, sys.executable, requirements]).encode()).hexdigest()[:12]
    folder = root / "dependencies" / name
    if not (folder / "complete").exists():
        if not (pip := bundled_pip() or (SENT_PIP in sent.namelist() and sent.extract(SENT_PIP, root))):
            sys.exit(NO_PIP)
        _say("installing its dependencies with pip")
        _new_environment(folder)
        command = [f"{folder}/bin/python", f"{pip}/pip", "install", "--quiet", "--no-compile", "--no-input"]
        command += ["--no-user", "--prefer-binary", "--disable-pip-version-check", *requirements]
        if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr):
            sys.exit(PIP_FAILED)
        (folder / "complete").touch()
    return next(folder.glob("lib/*/site-packages"))


def _install_build(build: Path, dependencies: Path, sent: zipfile.ZipFile) -> None:
    packages = _new_environment(build)
    sent.extractall(packages, [name for name in sent.namelist() if name != SENT_PIP])
    (packages / "dependencies.pth").write_text(f"import site; site.addsitedir({str(dependencies)!a})\n")
    (build / "commands").mkdir()
    for command in (build / "bin" / "pitasks", build / "commands" / "pitasks"):
        program = "import sys; sys.argv[0] = 'pitasks'; from pitasks.cli.main import main; main()"
        command.write_text(f'#!/bin/sh\nexec {shlex.join([f"{build}/bin/python", "-P", "-c", program])} "$@"\n')
        command.chmod(0o755)
    (build / "complete").write_text(dependencies.parents[2].name)


def main() -> None:
    folder, name, *requirements = sys.argv[1:]
    sent, root = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read())), Path(folder)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for variable in ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX"):
        os.environ.pop(variable, None)
    with open(root / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        dependencies, build = _install_dependencies(root, requirements, sent), root / "builds" / name
        complete = build / "complete"
        if not (complete.exists() and complete.read_text() == dependencies.parents[2].name):
            _install_build(build, dependencies, sent)
    if not shutil.which("git"):
        _say("it has no git, which --workspace needs")


if __name__ == "__main__":
    main()
