"""Writing a file whole, and reading or removing one that may not be there."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, mode: int | None = None, sync: bool = False) -> None:
    """A reader, or a crash, finds the old content or the new, and never a part of either.

    `mode` sets the permissions whatever the umask is. With `sync`, the content also survives a power cut.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def read_or_empty(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def read_project_file(path: Path) -> bytes | None:
    """None if there is none. A clone can hold a link to a device or to a huge file, which raises ValueError."""
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > 2**20:
        raise ValueError("it must be a plain file of up to 1 MiB")
    return path.read_bytes()


def link_or_empty(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def remove_path(path: Path | bytes) -> None:
    """A file, a link, or a folder with all that it holds."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            return os.unlink(path)
        import shutil  # At the top, it would slow every command.

        try:
            shutil.rmtree(path)
        except PermissionError:  # Some tools leave their caches read-only.
            os.chmod(path, 0o700)
            for parent, children, _ in os.walk(os.fsdecode(path)):
                for child in (Path(parent, name) for name in children):
                    if not child.is_symlink():
                        child.chmod(0o700)
            shutil.rmtree(path)


def find_program(name: str, path: str | None = None) -> str | None:
    """As `shutil.which`, whose module takes longer to import than a launch takes to read a small project."""
    folders = (os.environ.get("PATH", os.defpath) if path is None else path).split(os.pathsep)
    choices = (os.path.abspath(os.path.join(folder, name)) for folder in folders)
    return next((one for one in choices if os.path.isfile(one) and os.access(one, os.X_OK)), None)
