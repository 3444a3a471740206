"""`pitasks.toml`, at a project's root: what its workspaces need that can't be told from the tree."""

import glob
import os
from pathlib import Path

import msgspec

from pitasks.machine.files import read_project_file
from pitasks.records.errors import BadInput

NAME = "pitasks.toml"


class ProjectSettings(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An unknown key is refused, since a misspelt one would be quietly ignored. Patterns are as in gitignore."""

    setup: str | None = None
    # Globs. Without any, `setup` runs before every task, and with an empty list once in each copy.
    setup_inputs: tuple[str, ...] | None = None
    dependencies: bool = True
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    env: dict[str, str] = {}

    @property
    def needs_trust(self) -> bool:
        """A variable can make a program run anything."""
        return bool(self.setup or self.env)


class ProjectFile:
    """The file as it stood when this was made. One that is absent has no content, and the default settings."""

    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / NAME
        try:
            self.content = read_project_file(self.path) or b""
            self.settings = _parse(self.content) if self.content else ProjectSettings()
        except (OSError, ValueError, RecursionError) as error:
            raise BadInput(f"can't use {self.path}: {getattr(error, 'strerror', None) or error}") from None


def _parse(content: bytes) -> ProjectSettings:
    keys = ProjectSettings.__struct_fields__
    try:
        plain = msgspec.toml.decode(content.decode("utf-8-sig"))
        if isinstance(variables := plain.get("env"), dict) and (misplaced := [k for k in keys if k in variables]):
            raise ValueError(f"`{misplaced[0]}` comes after [env], which makes it a variable; move it above")
        settings = msgspec.convert(plain, ProjectSettings)
    except UnicodeError:
        raise ValueError("it is not in UTF-8; save it as that") from None
    except msgspec.ValidationError as error:
        fix = f"the keys are {', '.join(keys)}" if "unknown" in str(error) else 'write text as "x", and a list as ["x"]'
        raise ValueError(f"{error}; {fix}") from None
    except msgspec.DecodeError as error:
        fix = 'write lines such as setup = "make deps", with plain spaces and straight quotes'
        raise ValueError(f"it is not valid TOML: {error}; {fix}") from None
    _check(settings)
    return settings


def _check(settings: ProjectSettings) -> None:
    if settings.setup_inputs is not None and not settings.setup:
        raise ValueError("it has `setup_inputs` and no `setup`; give the command that depends on them")
    if "\0" in "".join([settings.setup or "", *settings.env.values()]):
        raise ValueError("a command or a variable holds a NUL, which no program can be given; remove it")
    if bad := [name for name in settings.env if not (name.isascii() and name.isidentifier())]:
        raise ValueError(f"{bad[0][:40]!r} can't be a variable's name; use letters, digits and _")
    for pattern in (*(settings.setup_inputs or ()), *settings.include, *settings.exclude, *settings.outputs):
        check_pattern(pattern)


def from_root(pattern: str, root: Path, prefix: str) -> str:
    """For a pattern that was typed in the subfolder `prefix`. As in gitignore, one with no slash matches anywhere."""
    if "/" in pattern.rstrip("/"):
        is_absolute = pattern.startswith("/") and (real := Path(pattern).resolve()).is_relative_to(root)
        path = real.relative_to(root) if is_absolute else os.path.join(glob.escape(prefix), pattern)
        pattern = "/" + os.path.normpath(path).lstrip("/") + "/" * pattern.endswith("/")
    check_pattern(pattern)
    return pattern


def check_pattern(pattern: str) -> None:
    if not pattern.strip(" /") or not pattern.isprintable() or ".." in pattern.split("/"):
        raise BadInput(f"the pattern {pattern[:80]!r} names nothing inside the project", "give one such as data/*.csv")
