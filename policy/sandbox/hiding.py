"""What no sandbox shows: the ways to pitasks' broker, and to other programs that would act for a task."""

import os
import re
import sys
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

import platformdirs

from pitasks.broker.address import Address
from pitasks.machine import settings

# Name lookup, and the programs of NixOS and Guix.
_NEEDED_IN_RUN = ("/etc/resolv.conf", "/run/current-system", "/run/booted-system", "/run/opengl-driver")
# Where Linux mounts removable disks, on which a project may be.
DISKS = "/run/media"
_SOCKET_VARIABLES = ("SSH_AUTH_SOCK", "TMUX", "DOCKER_HOST", "NVIM", "VSCODE_IPC_HOOK_CLI")


def own_files(address: Address) -> list[str]:
    """Those of the default folders too, where PITASKS_HOME names another."""
    usual = map(str, (platformdirs.user_state_path("pitasks"), platformdirs.user_config_path("pitasks")))
    chosen = (settings.folder(os.environ.get("PITASKS_HOME"), use) for use in ("state", "config"))
    folders = [*map(str, chosen), *filter(os.path.exists, usual)]
    named = [address.path, address.options.get("ssl_keyfile"), address.options.get("ssl_certfile")]
    # The last has the private broker's socket, if the state folder's path is too long for one.
    return folders + [path for path in (*named, f"/tmp/pitasks-{os.getuid()}") if path and os.path.exists(path)]


def usual_sockets() -> list[str]:
    found = ["/tmp/.X11-unix", "/tmp/.ICE-unix", *(["/run", "/var/run"] if sys.platform == "linux" else [])]
    return list(filter(os.path.exists, (*found, "/var/run/docker.sock")))


def named_sockets(environment: Mapping[str, str]) -> list[str]:
    """Those whose place depends on a variable."""
    home, runtime = environment.get("HOME", ""), environment.get("XDG_RUNTIME_DIR", "")
    found = [f"{environment.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}", f"{runtime}/bus", f"{runtime}/systemd"]
    found.append(f"/tmp/codex-daemon-{os.getuid()}")
    found += [f"{home}/{folder}" for folder in (".docker/run", ".docker/desktop", ".colima", ".orbstack/run")]
    found += [environment.get(name, "").removeprefix("unix://").partition(",")[0] for name in _SOCKET_VARIABLES]
    return [path for path in found if path.startswith("/") and os.path.exists(path)]


def needed_files() -> list[str]:
    """What stays readable in the folders that are hidden."""
    return list(filter(os.path.exists, (*_NEEDED_IN_RUN, str(settings.state_dir() / "machines"))))


def without_credentials(environment: dict[bytes, bytes], address: Address) -> dict[bytes, bytes]:
    """Less each variable that is the broker's password, or has it in a URL."""
    if not (password := address.password):
        return environment
    spellings = {password, quote(password), quote(password, safe=""), quote_plus(password)}
    marks = [os.fsencode(mark) for one in spellings for mark in (f":{one}@", f"password={one}")]
    marks.append(os.fsencode(address.url))
    bare, holds_one = os.fsencode(password), re.compile(b"|".join(map(re.escape, marks))).search
    return {name: value for name, value in environment.items() if value != bare and not holds_one(value)}
