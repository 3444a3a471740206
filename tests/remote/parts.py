"""A machine that is ready for `machine add`. Its pip is pointed at a folder of wheels, so it needs no way out."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil

from pitasks.broker.private.added import AddedMachines
from pitasks.remote import installing
from tests.parts import pitasks
from tests.ssh import Sshd


@contextlib.contextmanager
def wheel_folder(*also):
    """For the Python that a login finds. It needs a registry."""
    with Sshd("spare") as spare:
        folder, python = spare.folder / "wheels", spare.run("command -v python3").strip()
        pip = [sys.executable, "-m", "pip", "--python", python, "download", "-qq", "--dest", folder]
        subprocess.run([*pip, *installing.requirements(), *also], check=True)
        yield folder


@contextlib.contextmanager
def machine_with(wheels, *, network=False):
    """`ssh big` reaches it. The private broker is stopped at the end."""
    with Sshd("big", network=network) as big, mock.patch.dict(os.environ, PATH=big.path):
        settings = f"[global]\nno-index = true\nfind-links = {wheels}\n"
        big.run("mkdir -p .config/pip && cat > .config/pip/pip.conf", input=settings)
        try:
            yield big
        finally:
            pitasks("down", "--force")


def ssh_connection():
    """The process that holds the link's connection, as ssh itself names it."""
    machines = AddedMachines(Path(os.environ["PITASKS_HOME"]))
    check = ["ssh", "-O", "check", "-S", machines.socket(machines.get("big"), "ssh"), "big"]
    said = subprocess.run(check, capture_output=True, text=True, check=True).stderr
    return psutil.Process(int(said.partition("pid=")[2].partition(")")[0]))
