"""Workspaces in the broker: packs on their way to workers, and what is known of each patch. shelf.py has the patches.

A pack is a hash of numbered chunks, so that no single command is large and a repeated write is harmless.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.requests import Request, Row, command, commands, existing, open_to, pair, script
from pitasks.broker.stored import Spec, read_spec
from pitasks.machine.identity import digest, new_token
from pitasks.records import limits
from pitasks.records.errors import BrokerError, PitasksError

_CHUNK_SECONDS = 60
_UPLOAD_MS = 600_000
_WANT_MS = 60_000
# Short, since a launcher that builds on a dead worker's trees sends too little.
_OFFER_MS = 4000


class Pack(Struct, frozen=True):
    """The git objects that complete `trees` for whoever holds `bases`."""

    trees: tuple[str, ...]
    bases: tuple[str, ...]

    @property
    def name(self) -> str:
        return digest(*self.trees, "on", *self.bases)


class Want(Struct, frozen=True):
    """A worker took a task whose packs build on trees that it lacks. `machine` is the launcher's."""

    held: list[str]
    machine: str


class Taker(Row):
    """A worker that may take a task. Its offer has the trees that it holds, latest first, and its warm copies' keys."""

    name: str
    machine: str
    offer: str


class PatchSummary(Struct, frozen=True, omit_defaults=True):
    """`problem` says why a task that changed files has no patch here."""

    files: int
    problem: str | None = None
    exact: bool = False  # as its snapshot was
    base: str | None = None  # the commit that it started from
    head: str | None = None  # the one that it left checked out, if that is another


_WANTS = command(dict[str, Want], "HGETALL", keys.WANTS)


@open_to("tasks", id="workspace")
@script
def _share_pack(*, pack: str, draft: str, label: Pack, id: str, workers: Sequence[str]) -> bool:
    """Ties a pack to a task, and tells the workers to fetch it. Launches of the same content share one pack.

    `draft` names the upload to use if there is none yet. False if there is neither.
    """


@open_to("tasks", id="workspace", worker="worker")
@script
def release_packs(*, id: str | None = None, worker: str = "", packs: Sequence[str] = ()) -> None:
    """A worker is done with the named packs, and a task with all of its own."""


@open_to("tasks", queue="workspace_queue")
@script
def list_takers(*, queue: str, copy: str | None = None) -> list[Taker]:
    """The workers of a queue, but for those that are draining.

    If there is just one, and it has a warm copy with the key `copy`, it is woken with `copy KEY`.
    """


def offer(broker: Broker, worker: str, held: Sequence[str]) -> None:
    broker.attempt(command(object, "SET", keys.OFFER + worker, " ".join(held), "PX", _OFFER_MS))


def expect(task_id: str) -> Request[object]:
    """Notes that a task needs its workspace, until `release_packs`."""
    return _put(keys.TASK_PACKS + task_id, "", "", limits.RETENTION_MS)


def spec_of(broker: Broker, task_id: str) -> Spec | None:
    stored = broker.run(command(bytes | None, "HGET", keys.TASK + task_id, "spec"))
    return read_spec(stored, Spec) if stored else None


def expected(broker: Broker, task_ids: Sequence[str]) -> set[str]:
    return broker.attempt(existing(keys.TASK_PACKS, task_ids))


def share(broker: Broker, task_id: str, pack: Pack, chunks: Iterable[bytes], workers: Sequence[str] = ()) -> None:
    """Gives a task a pack. `chunks` is read only if the broker doesn't have that pack already."""
    draft = new_token()
    sharing = _share_pack(pack=pack.name, draft=draft, label=pack, id=task_id, workers=workers)
    if not broker.run(sharing):
        with _upload(broker, keys.PACK + draft, chunks):
            if not broker.run(sharing):
                raise BrokerError("Redis lost the workspace while it was being sent; launch again")


def packs_of(broker: Broker, task_id: str) -> list[Pack]:
    return broker.run(_packs_in(keys.TASK_PACKS + task_id))


def read_pack(broker: Broker, pack: Pack) -> Iterator[bytes]:
    return _download(broker, keys.PACK + pack.name)


def check_in(broker: Broker, worker: str) -> tuple[list[Pack], dict[str, Want], bool]:
    """Renews a worker's offer. Returns the packs that were sent for it, all wants, and whether it has an offer."""
    renewal = command(bool, "PEXPIRE", keys.OFFER + worker, _OFFER_MS)
    (packs, found), is_offering = broker.attempt(pair(pair(_packs_in(keys.WORKER_PACKS + worker), _WANTS), renewal))
    return packs, found, is_offering


def ask(broker: Broker, task_id: str, want: Want) -> bool:
    """Returns whether someone is sending an answer."""
    asking = _put(keys.WANTS, task_id, msgspec.json.encode(want), _WANT_MS)
    return broker.run(pair(asking, command(bool, "EXISTS", keys.SUPPLIER + task_id)))[1]


def wants(broker: Broker) -> dict[str, Want]:
    return broker.attempt(_WANTS)


@contextmanager
def volunteering(broker: Broker, task_id: str) -> Iterator[bool]:
    """Whether the caller is the one to answer a want. If it fails or dies, another may."""
    key, token = keys.SUPPLIER + task_id, new_token()
    try:
        yield broker.call("SET", key, token, "NX", "GET", "PX", _WANT_MS) in (None, token.encode())
    except PitasksError:
        broker.call("DEL", key)
        raise


def store_summary(broker: Broker, task_id: str, summary: PatchSummary) -> None:
    """Last, once the patch is on the shelf."""
    key, fields = (
        keys.PATCH + task_id,
        ("summary", msgspec.json.encode(summary), *("unapplied", "") * bool(summary.files)),
    )
    broker.run(commands(object, ("HSET", key, *fields), ("PEXPIRE", key, limits.RETENTION_MS)))


def post_empty_patch(broker: Broker, task_id: str) -> None:
    key, summary = keys.PATCH + task_id, msgspec.json.encode(PatchSummary(0))
    broker.post(commands(object, ("HSET", key, "count", 0, "summary", summary), ("PEXPIRE", key, limits.RETENTION_MS)))


def patch_summary(broker: Broker, task_id: str) -> PatchSummary | None:
    """None until the whole patch is stored."""
    return broker.run(command(PatchSummary | None, "HGET", keys.PATCH + task_id, "summary"))


def _packs_in(key: str) -> Request[list[Pack]]:
    stored = command(list[bytes], "HVALS", key)
    return stored.then(lambda labels: [msgspec.json.decode(label, type=Pack) for label in labels if label])


def _put(key: str, field: str | int, value: str | bytes | int, lifetime_ms: int) -> Request[object]:
    return commands(object, ("HSET", key, field, value), ("PEXPIRE", key, lifetime_ms))


@contextmanager
def _upload(broker: Broker, key: str, chunks: Iterable[bytes]) -> Iterator[None]:
    """Writes the chunks for the body to make permanent. A failure leaves nothing behind."""
    try:
        count = 0
        for chunk in chunks:
            broker.run(_put(key, count, chunk, _UPLOAD_MS), timeout=_CHUNK_SECONDS)
            count += 1
        # A restart can lose writes that Redis acknowledged, and the sender is about to drop its own copy.
        if broker.run(pair(_put(key, "count", count, _UPLOAD_MS), command(int, "HLEN", key)))[1] <= count:
            raise BrokerError("Redis lost part of a workspace's data while it was being sent; try again")
        yield
    except BaseException:
        with suppress(PitasksError):
            broker.attempt(command(object, "UNLINK", key))
        raise


def _download(broker: Broker, key: str) -> Iterator[bytes]:
    def field(name: str | int) -> bytes:
        value = broker.run(command(bytes | None, "HGET", key, name), timeout=_CHUNK_SECONDS)
        if value is None:
            raise PitasksError("the workspace's data has expired from Redis, which keeps it for 7 days")
        return value

    for index in range(int(field("count"))):
        yield field(index)
