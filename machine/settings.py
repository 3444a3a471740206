"""Settings. An argument beats the environment, which beats config.toml."""

import os
from functools import lru_cache
from pathlib import Path

import msgspec

from pitasks.records.errors import BadInput


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """config.toml. An unknown key is refused, since a misspelt `url` would silently pick another broker."""

    url: str | None = None
    fleet_key: str | None = None
    session: str | None = None
    on: str | None = None
    has: str | None = None
    keep_free: str | None = None
    async_only_agents: list[str] | None = None
    internal_operations_provider: str | None = None
    internal_operations_model: str | None = None
    dream: str | None = None
    warm_copies_gib: float = 20


def state_dir() -> Path:
    """Where all local state lives."""
    return folder(os.environ.get("PITASKS_HOME"))


def folder(home: str | None, use: str = "state") -> Path:
    """The folder for `state` or `config` under this value of PITASKS_HOME."""
    if home:
        return Path(os.path.abspath(os.path.expanduser(home)))
    import platformdirs

    return platformdirs.user_state_path("pitasks") if use == "state" else platformdirs.user_config_path("pitasks")


def private_dir(*parts: str) -> Path:
    """A folder of the state folder that only this account can enter, made if need be."""
    path = state_dir().joinpath(*parts)
    try:
        state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"can't make {path}: {error.strerror}; set PITASKS_HOME to a folder you can write") from None
    return path


def config() -> Config:
    path = folder(os.environ.get("PITASKS_HOME"), "config") / "config.toml"
    try:
        return _parse(path, path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return Config()
    except (OSError, UnicodeError) as error:
        raise BadInput(f"can't read {path}: {error}; save it as UTF-8 that you can read") from None


@lru_cache(maxsize=4)
def _parse(path: Path, text: str) -> Config:
    try:
        return msgspec.toml.decode(text, type=Config)
    except msgspec.ValidationError as error:
        raise BadInput(f"bad setting in {path}: {error}; the keys are {', '.join(Config.__struct_fields__)}") from None
    except msgspec.DecodeError as error:
        fix = 'write lines such as url = "redis://host", with plain spaces and straight quotes'
        raise BadInput(f"{path} is not valid TOML: {error}; {fix}") from None


def setting(name: str, given: str | None = None) -> str | None:
    """The value in force for a setting that is text, such as `url`. An empty one counts as unset."""
    value: str | None = given or os.environ.get(f"PITASKS_{name.upper()}") or getattr(config(), name)
    return (value or "").strip() or None
