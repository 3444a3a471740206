"""Includes on their way to another machine. They are often secrets, so Redis sees them only sealed."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from msgspec.structs import replace

from pitasks.broker import sealing
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.workspaces import Pack
from pitasks.machine.identity import new_token
from pitasks.workspaces import CHUNK
from pitasks.workspaces.objects import refuse_oversize
from pitasks.workspaces.setup import includes
from pitasks.workspaces.setup.plan import Includes

# Up to this much rides in the task's spec, which takes no round trip of its own.
_PARCEL_BYTES = 32 * 1024


def send(broker: Broker, task_id: str, queue: str, root: Path, described: Includes) -> Includes:
    refuse_oversize({name: _size(root / name) for name in includes.names_of(described)})
    with SpooledTemporaryFile(CHUNK) as archive:
        includes.archive(root, described, archive)
        size = archive.tell()
        archive.seek(0)
        chunks = (sealing.seal(broker, queue, chunk) for chunk in iter(partial(archive.read, CHUNK), b""))
        if size <= _PARCEL_BYTES:
            return replace(described, parcel=next(chunks))
        sent = replace(described, pack=new_token())
        broker.run(store.expect(task_id))
        store.share(broker, task_id, _label(sent), chunks)
        return sent


def receive(broker: Broker, sent: Includes, archive: IO[bytes]) -> None:
    chunks: Iterator[bytes] = store.read_pack(broker, _label(sent)) if sent.pack else iter([sent.parcel])
    for chunk in chunks:
        archive.write(sealing.unseal(broker, chunk))
    archive.seek(0)


def _label(sent: Includes) -> Pack:
    """It has no trees, which tells it from the packs that are for git."""
    return Pack((), (sent.pack,))


def _size(path: Path) -> int:
    return os.path.getsize(path) if path.is_file() else 0
