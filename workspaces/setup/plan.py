"""What a launcher tells a worker about setting up a copy. Paths that are text are relative to the project's root."""

import posixpath
from typing import Literal, NamedTuple

from msgspec import Struct

from pitasks.machine.identity import digest
from pitasks.records.setup import Permit
from pitasks.workspaces.project_file import ProjectSettings


class Step(NamedTuple):
    """All that may be run for one part of the set-up, as a model's host is asked about it."""

    line: str
    folder: str
    env: dict[str, str]
    inputs: str = ""

    @property
    def key(self) -> str:
        return digest(repr(self[:3]))


class Installation(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A virtualenv or a node_modules of the launcher's, and how a copy gets one with the same versions."""

    kind: Literal["python", "node"]
    folder: str
    original: bytes  # where the launcher's is
    # Shell lines, run in the folder above. One is tried only if those before it failed without making `marker`.
    recipes: list[str]
    marker: str
    # What the recipes read, compressed. These are in the copy only while a recipe runs.
    files: dict[str, bytes] = {}
    # Changes when the launcher's installation does.
    fingerprint: str
    is_on_path: bool = False
    interpreter: str = ""  # such as python3.13

    @property
    def project(self) -> str:
        return posixpath.dirname(self.folder)

    @property
    def programs(self) -> str:
        return posixpath.join(self.folder, "bin" if self.kind == "python" else ".bin")

    @property
    def step(self) -> Step:
        line = self.recipes[0] if len(self.recipes) == 1 else " || ".join(f"({one})" for one in self.recipes)
        return Step(line, self.project, {}, self.fingerprint)


class Includes(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    names: bytes  # compressed, with a NUL after each
    follows_links: bool = False
    # For another machine: their sealed archive, or if that is large, the pack that holds it.
    parcel: bytes = b""
    pack: str = ""


class Setup(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    installations: list[Installation] = []
    settings: ProjectSettings = ProjectSettings()
    overridden: list[str] = []  # the project's variables that the launch sets itself
    includes: Includes | None = None
    is_python: bool = False
    # For a model's launch, by each step's key. A step that is missing has not been judged.
    permits: dict[str, Permit] | None = None

    @property
    def env(self) -> dict[str, str]:
        return {name: value for name, value in self.settings.env.items() if name not in self.overridden}

    @property
    def projects_step(self) -> Step | None:
        return Step(self.settings.setup, "", self.settings.env) if self.settings.setup else None

    def permit(self, step: Step) -> Permit:
        if self.permits is None:
            return Permit()
        return self.permits.get(step.key, Permit("it is not the set-up that the host was asked about"))
