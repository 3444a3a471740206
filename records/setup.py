"""What a launch itself says about the set-up of its workspace. The rest is read from the project."""

from typing import Literal

from msgspec import Struct


class Permit(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a model's host said to a step of the set-up."""

    refusal: str = ""
    # About the host's sandbox, if the task has that. Where it is lifted, the step gets the network.
    sandbox: Literal["kept", "lifted"] | None = None


class SetupRequest(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A schedule keeps this, and looks at the project for each run."""

    include: tuple[str, ...] = ()
    virtualenv: bytes = b""  # the active one
    permits: dict[str, Permit] | None = None
    output: tuple[str, ...] = ()
    source: str | None = None  # the whole id that --from names
