"""Reads a task's output from wherever most of it is: this machine's disk, or else Redis and the worker's disk."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from threading import Event
from typing import NamedTuple

from msgspec.structs import replace

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.logs import read_pieces
from pitasks.broker.sessions import Caller
from pitasks.broker.stored import EarlierAttempt
from pitasks.machine.identity import this_machine
from pitasks.machine.logfile import log_prefix, read_log
from pitasks.records import limits
from pitasks.records.errors import BadInput, PitasksError, Refused
from pitasks.records.logs import OFFSET, TURN, Channel, LogPart, Piece, clip
from pitasks.records.results import Outcome, own_output
from pitasks.records.text import LineCleaner, excerpt, gap_marker, plural
from pitasks.relay.waiting import Waiting


class Chunk(NamedTuple):
    """Raw output, after `dropped` bytes that are no longer kept."""

    channel: Channel
    data: bytes
    dropped: int = 0


def pieces(broker: Broker, details: tasks.Details, channel: Channel, start: int, end: int) -> Iterator[Piece]:
    state, attempt = details.state, details.state.attempt
    if attempt and attempt.log_in_result:
        yield from clip([(0, own_output(details.result).encode())], start, end)
        return
    if start < end and attempt and attempt.machine == this_machine().id:
        for offset, data in read_log(log_prefix(attempt.log_dir, state.id, channel, attempt.number), start, end):
            yield offset, data
            start = offset + len(data)
    if start < end and attempt:
        yield from read_pieces(broker, state.id, channel, start, end, attempt.number)


def _whole_pieces(broker: Broker, details: tasks.Details, channel: Channel, start: int, end: int) -> Iterator[Piece]:
    """With what Redis lacks fetched from the worker, if that is on another machine and is up."""
    attempt = details.state.attempt
    for offset, data in chain(pieces(broker, details, channel, start, end), [(end, b"")]):
        if offset > start and attempt and attempt.machine != this_machine().id:
            yield from _from_worker(broker, details.state.id, LogPart(channel, attempt.number, start, offset))
        if data:
            yield offset, data
        start = offset + len(data)


def _from_worker(broker: Broker, task_id: str, part: LogPart) -> Iterator[Piece]:
    from pitasks.broker.streams import open_stream  # Slow to import, and few logs are this long.

    with suppress(PitasksError), open_stream(broker, task_id, "log", part) as stream:
        start = part.start
        for piece in stream:
            offset, data = int.from_bytes(piece[: OFFSET.size]), piece[OFFSET.size :]
            if not start <= offset < offset + len(data) <= part.end:
                return
            yield offset, data
            start = offset + len(data)


def sizes(details: tasks.Details) -> dict[Channel, int]:
    attempt = details.state.attempt
    return {"out": attempt.out_size, "err": attempt.err_size} if attempt else {}


def output_so_far(broker: Broker, details: tasks.Details, limit: int = limits.OUTPUT_BYTES) -> tuple[str, int]:
    """Both ends of the log as a model may read them, and how many bytes are left out."""
    used = {channel: size for channel, size in sizes(details).items() if size}
    parts = [excerpt(partial(pieces, broker, details, name), size, limit // len(used)) for name, size in used.items()]
    return "".join(text for text, _ in parts), sum(dropped for _, dropped in parts)


def chunks(
    broker: Broker,
    task_id: str,
    *,
    follow: bool = False,
    until_ready: bool = False,
    stop: Event | None = None,
    attempt: int | None = None,
    piped_by: Waiting | None = None,
    labelled: bool = False,
) -> Iterator[Chunk]:
    """The whole log and, with `follow`, the rest as it comes. A map's is that of each item, whole, as it ends.

    With `labelled`, a line with its number comes before each item's.
    Unless an `attempt` is given, it is the latest one's or, with `follow`, each one's in turn.
    The launcher of a `piped` task gives its wait, in a mode that follows, and then misses nothing.
    """

    def goes_on(details: tasks.Details) -> bool:
        return follow and not (
            details.result.outcome or (until_ready and details.state.ready) or (stop and stop.is_set())
        )

    details = next(piped_by.looks(task_id)) if piped_by else tasks.look_at(broker, task_id)
    if details.state.map:
        if attempt:
            raise BadInput("a map has no attempts of its own", f"name one of its items, such as {task_id}.1")
        from pitasks.tasks import items  # Most logs have no use for it.

        for _map, ended in items.rounds(broker, details, items.outputs, goes_on):
            for item, output in ended:
                if labelled:
                    yield Chunk("out", b"\n[item %d]\n" % item)
                yield from item_chunks(broker, output, is_patient=follow)
        return
    latest = max(1, len(details.state.earlier or ()) + bool(details.state.attempt))
    if attempt and not 1 <= attempt <= latest:
        raise BadInput(f"{task_id} has had {plural(latest, 'attempt')}, so it has no attempt {attempt}")
    number, read = attempt or (1 if follow else latest), _from_the_start()

    last_piped = 0

    def new_chunks(details: tasks.Details) -> Generator[Chunk, None, bool]:
        """Returns whether the attempt that was asked for has been followed by another."""
        nonlocal number, read
        for earlier in (details.state.earlier or ())[number - 1 :]:
            yield from _new_chunks(broker, _as_it_ended(details, earlier), read)
            if attempt or not follow:
                return True
            yield Chunk("err", f"[attempt {number}: {earlier}; trying again]\n".encode())
            number, read = number + 1, _from_the_start()
        yield from _new_chunks(broker, details, read)
        return False

    def piped_chunks(details: tasks.Details) -> Iterator[Chunk]:
        """If the pipe fails, the next look tries again, or finds the rest in the log."""
        nonlocal last_piped
        from pitasks.tasks.piping import read_output  # Few tasks print that much.

        with suppress(Refused):
            for part in read_output(broker, task_id):
                if isinstance(part, tasks.Details):
                    yield from new_chunks(part)
                    continue
                channel, data, end = part
                yield Chunk(channel, data, end - len(data) - read[channel])
                read[channel] = end
        last_piped = details.state.attempt.number if details.state.attempt else 0

    if not piped_by and ((yield from new_chunks(details)) or not follow or details.result.outcome):
        return
    with ExitStack() as stack:
        waiting = piped_by or stack.enter_context(Waiting(broker, Caller(details.state.session), [task_id], "follow"))
        for latest_look in chain([details] if piped_by else [], waiting.looks(task_id)):
            with suppress(ConnectionError):  # It is not done until all of it has been read.
                if piped_by and _awaits_its_reader(latest_look, last_piped):
                    yield from piped_chunks(latest_look)
                elif (yield from new_chunks(latest_look)) or not goes_on(latest_look):
                    return


def _awaits_its_reader(details: tasks.Details, last_piped: int) -> bool:
    attempt = details.state.attempt
    if not attempt or details.state.phase != "started" or attempt.number == last_piped:
        return False
    return attempt.out_size + attempt.err_size >= limits.PIPED_AFTER_BYTES


def item_chunks(broker: Broker, output: bytes | tasks.Details, *, is_patient: bool) -> Iterator[Chunk]:
    """The whole log of an item that has ended, from what `items.outputs` gave. A patient reader sits out an outage."""
    if isinstance(output, bytes):
        yield Chunk("out", output)
        return
    read = _from_the_start()
    while True:
        try:
            yield from _new_chunks(broker, output, read)
            return
        except ConnectionError:
            if not is_patient:
                raise


def _from_the_start() -> dict[Channel, int]:
    return {"out": 0, "err": 0, "order": 0}


def _as_it_ended(details: tasks.Details, earlier: EarlierAttempt) -> tasks.Details:
    result = replace(details.result, outcome=Outcome("failed", earlier.reason))
    return details._replace(result=result, state=replace(details.state, attempt=earlier.attempt))


def _new_chunks(broker: Broker, details: tasks.Details, read: dict[Channel, int]) -> Iterator[Chunk]:
    if attempt := details.state.attempt:
        source, has_ended = partial(_whole_pieces, broker, details), bool(details.result.outcome)
        yield from _in_order(source, sizes(details), attempt.order_size, read, has_ended=has_ended)


def chunks_on_disk(prefixes: dict[Channel, str], written: dict[str, int], read: dict[Channel, int]) -> Iterator[Chunk]:
    """What is new in a log on this machine, without the broker. `written` has the sizes, by prefix."""
    ends = {channel: written.get(prefix, 0) for channel, prefix in prefixes.items()}
    order_size = ends.pop("order")
    return _in_order(lambda name, *span: read_log(prefixes[name], *span), ends, order_size, read, has_ended=False)


def _in_order(
    source: Callable[[Channel, int, int], Iterator[Piece]],
    ends: dict[Channel, int],
    order_size: int,
    read: dict[Channel, int],
    *,
    has_ended: bool,
) -> Iterator[Chunk]:
    streams = {
        channel: _Stream(channel, source(channel, read[channel], size), read)
        for channel, size in ends.items()
        if read[channel] < size
    }
    for offset, data in source("order", read["order"], order_size):
        skipped = -offset % TURN.size
        whole, read["order"] = data[skipped:], offset + skipped
        for out, err in TURN.iter_unpack(whole[: len(whole) - len(whole) % TURN.size]):
            if not has_ended and (out > ends["out"] or err > ends["err"]):
                return  # The rest of what came first is still on its way.
            for channel, stream in streams.items():
                yield from stream.up_to(out if channel == "out" else err)
            read["order"] += TURN.size
    for channel, stream in streams.items():
        size = ends[channel]
        yield from stream.up_to(size)
        if has_ended and read[channel] < size:
            dropped, read[channel] = size - read[channel], size
            yield Chunk(channel, b"", dropped)


class _Stream:
    """One channel's pieces, handed out up to any offset. `read` keeps how far that has got."""

    def __init__(self, channel: Channel, pieces: Iterator[Piece], read: dict[Channel, int]) -> None:
        self._channel, self._pieces, self._read = channel, pieces, read
        self._next = next(pieces, None)

    def up_to(self, end: int) -> Iterator[Chunk]:
        while self._next and self._next[0] < end:
            offset, data = self._next
            rest, data = data[end - offset :], data[: end - offset]
            dropped, self._read[self._channel] = offset - self._read[self._channel], offset + len(data)
            yield Chunk(self._channel, data, dropped)
            self._next = (end, rest) if rest else next(self._pieces, None)


def as_text(raw: Iterator[Chunk], *, live: bool = False) -> Iterator[str]:
    """Clean text, with each gap marked. With `live`, an unfinished line such as a prompt is shown at once."""
    cleaners = {channel: LineCleaner(holds_a_screen=not live) for channel in ("out", "err")}
    cleaner = cleaners["out"]
    for chunk in raw:
        if cleaner is not cleaners[chunk.channel]:
            yield cleaner.take_lines()
            cleaner = cleaners[chunk.channel]
        if chunk.dropped:
            yield cleaner.finish() + gap_marker(chunk.dropped)
        yield cleaner.feed(chunk.data)
        if live and cleaner.unfinished.isprintable():
            yield cleaner.take_unfinished()
    yield cleaner.take_lines() + "".join(one.finish() for one in cleaners.values())
