"""The sandbox on macOS: a Seatbelt profile for sandbox-exec.

Of the rules that match an operation, the last holds. Paths are passed as parameters, so none is read as code.
"""

import os
from collections.abc import Iterable

from pitasks.policy.sandbox.layout import Layout
from pitasks.records.errors import Refused
from pitasks.records.sandbox import Sandbox

PROGRAM = "/usr/bin/sandbox-exec"

# Not kern.procargs2, which gives any process's environment.
_KERNEL_FACTS = (
    *("hw.", "machdep.", "vm.", "net.routetable.", "sysctl.", "security.mac.lockdown_mode_state"),
    *("kern.argmax", "kern.boot", "kern.hostname", "kern.max", "kern.ngroups", "kern.os", "kern.proc."),
    *("kern.secure_kernel", "kern.tcsm_", "kern.usrstack", "kern.version"),
)
# None of these starts a program for its caller, as Launch Services and Apple Events would.
_SERVICES = (
    *("system.opendirectoryd.libinfo", "system.opendirectoryd.membership", "system.notification_center"),
    *("system.logger", "logd", "bsd.dirhelper", "PowerManagement.control", "FSEvents"),
)
# Name lookup and the checking of certificates.
_NETWORK_SERVICES = (
    *("SystemConfiguration.DNSConfiguration", "SystemConfiguration.configd", "networkd"),
    *("SecurityServer", "ocspd", "trustd.agent"),
)
_BASE = """\
(version 1)
(deny default)
(deny process-info*)
(allow process-exec process-fork)
(allow process-info* signal (target same-sandbox))
(allow user-preference-read ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow sysctl-write (sysctl-name "kern.tcsm_enable") (sysctl-name "kern.grade_cputype"))"""
_DEVICES = """\
(allow file-write* file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))"""
_NETWORK = """\
(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))"""


def prefix(sandbox: Sandbox, layout: Layout, terminal: str | None = None) -> list[str]:
    """Words to put before an argv. sandbox-exec becomes the command, or fails without running it."""
    if not os.access(PROGRAM, os.X_OK):
        raise Refused(f"a sandbox needs {PROGRAM}, which is missing", "run it on another machine")
    text, parameters = profile(sandbox, layout, terminal)
    return [PROGRAM, "-p", text, *(f"-D{name}={path}" for name, path in parameters.items()), "--"]


def profile(sandbox: Sandbox, layout: Layout, terminal: str | None = None) -> tuple[str, dict[str, str]]:
    """The text, and its parameters."""
    parameters: dict[str, str] = {}

    def named(path: str) -> str:
        parameters[name := f"PATH{len(parameters)}"] = path
        return f'(param "{name}")'

    lines = [_BASE, _allow("sysctl-read", "sysctl-name-prefix", _KERNEL_FACTS), _allow_services(_SERVICES)]
    if sandbox.network:
        lines += [_NETWORK, _allow_services(_NETWORK_SERVICES)]
    if sandbox.unix_sockets:
        lines.append("(allow system-socket (socket-domain AF_UNIX))")
    for path, access in layout.rules.items():
        below = f"(subpath {named(path)})"
        reads, writes = "deny" if access == "none" else "allow", "allow" if access == "write" else "deny"
        lines += [f"({reads} file-read* {below})", f"({writes} file-write* {below})"]
        if sandbox.unix_sockets:  # Connecting to one counts as neither a read nor a write.
            lines.append(f"({reads} network-outbound (remote unix-socket {below}))")
            lines.append(f"({writes} network-bind network-inbound (local unix-socket {below}))")
    # So that a path which leads through a hidden folder can be resolved.
    lines += ["(allow file-read-metadata (vnode-type DIRECTORY))", _DEVICES]
    if terminal:
        lines.append(f'(allow file-read* file-write-data file-ioctl (literal "/dev/tty") (literal {named(terminal)}))')
    for path in (*layout.pinned(), *layout.links):
        lines.append(f"(deny file-write-create file-write-unlink (literal {named(path)}))")
    return "\n".join(lines), parameters


def _allow_services(names: Iterable[str]) -> str:
    return _allow("mach-lookup", "global-name", (f"com.apple.{name}" for name in names))


def _allow(operation: str, kind: str, names: Iterable[str]) -> str:
    return f"(allow {operation} " + " ".join(f'({kind} "{name}")' for name in names) + ")"
