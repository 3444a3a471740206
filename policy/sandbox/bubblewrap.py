"""The sandbox on Linux: bubblewrap's options for a layout."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from functools import cache

from pitasks.policy.sandbox import paths, seccomp
from pitasks.policy.sandbox.layout import Access, Additions, Layout
from pitasks.policy.sandbox.placeholders import Placeholders
from pitasks.records.errors import Refused
from pitasks.records.sandbox import Sandbox

# Never a PATH, since a project's own folders are often on it.
SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin")
_PACKAGES = {"bwrap": "bubblewrap", "setsid": "util-linux"}


@cache
def system_program(name: str) -> str:
    if found := shutil.which(name, path=":".join(SYSTEM_FOLDERS)):
        return os.path.realpath(found) if name == "bwrap" else found
    raise Refused(
        f"a sandbox needs `{name}`, which is in none of {', '.join(SYSTEM_FOLDERS[:3])}",
        f"install the package {_PACKAGES.get(name, name)}",
    )


def failure(complaint: str) -> Refused:
    """For what bubblewrap printed when it ran nothing."""
    fix = "`pitasks doctor` on that machine checks its sandbox"
    if "Unknown option" in complaint:
        fix = "upgrade the package bubblewrap"
    elif any(sign in complaint for sign in ("namespace", "uid map", "loopback", "mount proc", "/ slave")):
        fix = (
            "allow user namespaces: Ubuntu 24.04 and later need an AppArmor profile for bwrap, and a container needs "
            "looser security options (see the sandbox guide)"
        )
    return Refused(f"its sandbox could not be set up ({complaint or 'bubblewrap gave no reason'})", fix)


def lay_out(sandbox: Sandbox, additions: Additions, placeholders: Placeholders | None) -> Layout:
    """Every rule of the result names something that exists."""
    layout = Layout(sandbox, additions)
    existing: dict[str, Access] = {}
    for path, access in layout.rules.items():
        if placeholders and access != "write" and layout.is_in_writable_folder(path):
            if cover := placeholders.cover(path):
                existing.setdefault(cover, access if cover == path else "read")
        elif os.path.exists(path):
            existing[path] = access
    layout.rules = dict(sorted(existing.items()))
    return layout


class Lent(contextlib.ExitStack):
    """Descriptors for the next program to inherit. They are closed here at the end of the block."""

    def descriptor(self, descriptor: int) -> str:
        self.callback(os.close, descriptor)
        os.set_inheritable(descriptor, True)
        return str(descriptor)

    def file_with(self, pieces: Iterable[bytes]) -> str:
        number = self.descriptor(descriptor := os.memfd_create("sandbox"))
        with open(descriptor, "wb", closefd=False) as file:
            file.writelines(pieces)
            file.seek(0)
        return number

    def place(self, path: str) -> str:
        """By its name, bubblewrap would mount whatever a link that another task had just put there leads to."""
        number = self.descriptor(os.open(path, os.O_PATH))
        if (actual := os.readlink(f"/proc/self/fd/{number}")) != path:
            raise Refused(f"{path} became {actual} while its sandbox was being set up", "launch it again")
        return number


def options(sandbox: Sandbox, layout: Layout, lent: Lent, *, is_nested: bool = False) -> list[str]:
    """One that `is_nested` in another of ours shares its processes, since root may not mount /proc there."""
    words = ["--unshare-user", "--unshare-ipc", "--cap-drop", "ALL", *["--unshare-net"] * (not sandbox.network)]
    if not sandbox.unix_sockets:
        words += ["--seccomp", lent.file_with([seccomp.without_unix_sockets()])]
    writes_everything = layout.rules["/"] == "write"
    words += ["--dev-bind", "/", "/"] if writes_everything else ["--ro-bind", "/", "/", "--dev", "/dev"]
    if not is_nested:
        words += ["--unshare-pid", "--proc", "/proc"]
        if os.geteuid() == 0:
            # Root may change the kernel's settings with no capability, and needs this one to nest a sandbox.
            words += ["--ro-bind", "/proc/sys", "/proc/sys", "--cap-add", "CAP_SETFCAP"]
    return [*words, *_mounts(layout, lent)]


def _mounts(layout: Layout, lent: Lent) -> Iterator[str]:
    if layout.rules["/"] == "none":
        raise Refused("its sandbox hides every file, so no program could run", "hide less than /")
    emptied = []
    # A mount point can't be renamed or removed.
    for path, access in sorted((dict.fromkeys(layout.pinned(), "write") | layout.rules).items()):
        if path == "/" or paths.is_within(path, "/proc") or (path.startswith("/dev/") and not os.path.isdir(path)):
            continue
        if access != "none":
            with contextlib.suppress(FileNotFoundError):  # It has just gone.
                yield from ("--bind-fd" if access == "write" else "--ro-bind-fd", lent.place(path), path)
        elif os.path.isdir(path):
            yield from ("--perms", "0111", "--tmpfs", path)
            emptied.append(path)
        else:
            yield from ("--ro-bind", os.devnull, path)  # No device can be opened on such a mount.
    for path in emptied:
        yield from ("--remount-ro", path)


@contextlib.contextmanager
def links_kept(layout: Layout) -> Iterator[list[str]]:
    """Nothing can be mounted on a symlink, so one that was changed is put back, and added to the list."""
    targets, restored = {link: os.readlink(link) for link in layout.links}, list[str]()
    try:
        yield restored
    finally:
        for link, target in targets.items():
            if not (os.path.islink(link) and os.readlink(link) == target):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(link, f"{link}.{os.urandom(4).hex()}.rejected")
                with contextlib.suppress(OSError):
                    os.symlink(target, link)
                restored.append(link)
