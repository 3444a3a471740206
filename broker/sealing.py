"""Seals secrets on their way through Redis, so that only the workers of one queue can open them.

Each queue has a key, derived from a root that Redis never sees. With the private broker, and for a task that stays on
its machine, the root is that machine's own, and an added machine is given the keys of its queues alone. Otherwise it
comes from a passphrase that the fleet shares.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from pitasks.broker.connection import Broker
from pitasks.broker.requests import command
from pitasks.broker.tasks import SEAL
from pitasks.machine import settings
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.machine.identity import new_token, this_machine
from pitasks.records.errors import Refused

_KEY_BYTES, _SALT_BYTES = 32, 16
# RFC 9106's choice for Argon2id where memory is scarce.
_PASSES, _MEMORY_BYTES = 3, 64 * 2**20
# No variable's name can hold an `=`.
_SEALED_VALUES = b"=sealed"


class _Sealed(msgspec.Struct, array_like=True):
    queue: str
    # Of the passphrase. Where there is none, `folder` has the launcher's own key.
    salt: bytes
    folder: bytes
    box: bytes


def seal(broker: Broker, queue: str, data: bytes) -> bytes:
    """For the workers of `queue`. It is bound to no task, so a retry, an item or an occurrence can open it too."""
    if broker.address.is_door:  # A confined task has no key.
        return broker.run(command(bytes, SEAL, queue, data))
    try:
        root, salt, folder = _own_key(_folder()), b"", bytes(_folder())
    except OSError as error:
        raise Refused(f"can't keep a key in {_folder()}: {error.strerror}", "free some space there") from None
    if queue != this_machine().queue and (passphrases := _passphrases(broker)):
        salt, folder = _derived(root, b"salt")[:_SALT_BYTES], b""
        root = _stretched(passphrases[0], salt)
    return msgspec.msgpack.encode(_Sealed(queue, salt, folder, bytes(Aead(_for_queue(root, queue)).encrypt(data))))


def unseal(broker: Broker, sealed: bytes) -> bytes:
    """The first from each launching machine may take a part of a second, so keep this off an event loop."""
    parts = msgspec.msgpack.decode(sealed, type=_Sealed)
    for key in _keys_to_try(broker, parts):
        with contextlib.suppress(CryptoError):
            return Aead(key).decrypt(parts.box)
    host = this_machine().host
    fix = "give every machine the same `fleet_key` in config.toml, or PITASKS_FLEET_KEY, and launch it again"
    if broker.address.is_link:
        fix = f"run `pitasks machine add {host}`, and launch it again"
    raise Refused(f"its secrets were sealed with a key that the worker on {host} lacks", fix)


def seal_variables(broker: Broker, queue: str, variables: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Their names can still be read."""
    return dict.fromkeys(variables, b"") | {_SEALED_VALUES: seal(broker, queue, msgspec.msgpack.encode(variables))}


def unseal_variables(broker: Broker, stored: bytes) -> bytes:
    """From msgpack to msgpack. What an older pitasks stored is not sealed."""
    sealed = msgspec.msgpack.decode(stored, type=dict[bytes, bytes]).get(_SEALED_VALUES)
    return stored if sealed is None else unseal(broker, sealed)


def keys_for(queues: Iterable[str]) -> dict[str, bytes]:
    """What an added machine needs, to open what this one sends to those queues."""
    return {queue: _for_queue(_own_key(_folder()), queue) for queue in queues}


def keep_given_keys(keys: dict[str, bytes]) -> None:
    write_atomically(settings.private_dir("keys") / "given", msgspec.msgpack.encode(keys), mode=0o600)


def _keys_to_try(broker: Broker, parts: _Sealed) -> Iterator[bytes]:
    if parts.salt:
        yield from (_for_queue(_stretched(one, parts.salt), parts.queue) for one in _passphrases(broker))
        return
    if given := read_or_empty(_folder() / "given"):
        yield from filter(None, [msgspec.msgpack.decode(given, type=dict[str, bytes]).get(parts.queue)])
    # The launcher may be on this machine with another state folder.
    for folder in (_folder(), *([] if broker.address.is_link else [Path(os.fsdecode(parts.folder))])):
        with contextlib.suppress(OSError):
            if (folder / "own").stat().st_size == _KEY_BYTES:
                yield _for_queue((folder / "own").read_bytes(), parts.queue)


def _passphrases(broker: Broker) -> list[str]:
    """Best first."""
    if broker.embedded or broker.address.is_link:
        return []
    return [one for one in (settings.setting("fleet_key"), broker.address.password) if one]


def _folder() -> Path:
    return settings.state_dir() / "keys"


def _own_key(folder: Path) -> bytes:
    if not (folder / "own").exists():
        draft = settings.private_dir("keys") / new_token()
        write_atomically(draft, os.urandom(_KEY_BYTES), mode=0o600, sync=True)
        with contextlib.suppress(FileExistsError):  # Of several that make one together, the first wins.
            os.link(draft, folder / "own")
        draft.unlink()
    return (folder / "own").read_bytes()


def _for_queue(root: bytes, queue: str) -> bytes:
    return _derived(root, b"queue " + queue.encode())


def _derived(key: bytes, purpose: bytes) -> bytes:
    return hashlib.blake2b(purpose, key=key, digest_size=_KEY_BYTES).digest()


@lru_cache(maxsize=256)
def _stretched(passphrase: str, salt: bytes) -> bytes:
    """Slow on purpose, since a password may be guessable. So each machine keeps what it has worked out."""
    path = _folder() / _derived(salt, os.fsencode(passphrase))[:8].hex()
    if len(key := read_or_empty(path)) != _KEY_BYTES:
        from nacl.pwhash import argon2id

        key = argon2id.kdf(_KEY_BYTES, os.fsencode(passphrase), salt, opslimit=_PASSES, memlimit=_MEMORY_BYTES)
        with contextlib.suppress(OSError):
            write_atomically(settings.private_dir("keys") / path.name, key, mode=0o600, sync=True)
    return key
