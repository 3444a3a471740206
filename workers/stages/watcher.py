"""--ready, --ready-port and --watch: turns lines of a task's output, and its port's opening, into events."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from pitasks.broker import tasks
from pitasks.broker.stored import Stop
from pitasks.machine.identity import new_token
from pitasks.machine.patterns import compile_pattern, matching_lines
from pitasks.records import limits
from pitasks.records.durations import format_duration
from pitasks.records.errors import BrokerError, Refused
from pitasks.records.logs import Channel, Piece
from pitasks.records.text import LineCleaner, clean
from pitasks.relay import events
from pitasks.workers.ports import is_listening
from pitasks.workers.run_context import RunContext, stage

_SCAN_BYTES = 256 * limits.KIB
_MOST_LINES = 200
_SECONDS_BETWEEN_EVENTS = 1.0
_SECONDS_BETWEEN_TRIES = 0.025


@stage(when=lambda run: run.spec.ready_port)
async def check_port(run: RunContext) -> AsyncIterator[None]:
    """Another server would otherwise pass for this one."""
    if await asyncio.to_thread(is_listening, port := run.spec.ready_port or 0):
        raise Refused(f"something else already listens on port {port}", "stop that, or use another port")
    yield


@stage(when=lambda run: run.spec.ready is not None or run.spec.watch is not None or run.spec.ready_port)
async def watcher(run: RunContext) -> AsyncIterator[None]:
    lines = _Lines(run)
    with (
        run.in_background(lines.scan()),
        run.in_background(lines.send_ready()),
        run.in_background(lines.send_matches()),
    ):
        yield


class _Lines:
    """Reads the log behind the task and matches on a thread, so neither a flood nor a pattern holds up the loop."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._ready = None if run.spec.ready is None else compile_pattern(run.spec.ready)
        self._watch = None if run.spec.watch is None else compile_pattern(run.spec.watch)
        self._cleaners: dict[Channel, LineCleaner] = {"out": LineCleaner(), "err": LineCleaner()}
        self._scanned = {channel: run.log.size(channel) for channel in self._cleaners}  # Its set-up doesn't count.
        self._gathered: list[str] = []
        self._has_news, self._has_matches = asyncio.Event(), asyncio.Event()
        self._ready_line: asyncio.Future[str] = run.worker.loop.create_future()
        run.log.listeners.append(lambda _: self._has_news.set())

    async def scan(self) -> None:
        scanned = self._scanned
        while self._ready or self._watch:
            await self._has_news.wait()
            self._has_news.clear()
            for channel in scanned.keys() & self._run.log.writers.keys():
                writer = self._run.log.writers[channel]
                start, scanned[channel] = scanned[channel], min(writer.size, scanned[channel] + _SCAN_BYTES)
                pieces = list(writer.read(start, scanned[channel]))
                ready_line, lines = await asyncio.to_thread(self._match, channel, pieces)
                if ready_line is not None:
                    self._ready = None
                    self._ready_line.set_result(ready_line)
                if lines:
                    self._gathered += lines
                    self._has_matches.set()
                if scanned[channel] < writer.size:
                    self._has_news.set()

    def _match(self, channel: Channel, pieces: list[Piece]) -> tuple[str | None, list[str]]:
        cleaner = self._cleaners[channel]
        text = "".join(cleaner.feed(data) for _, data in pieces)
        # A server may announce itself without ending the line.
        ready = matching_lines(self._ready, text + clean(cleaner.unfinished), 1) if self._ready else []
        lines = matching_lines(self._watch, text, _MOST_LINES + 1 - len(self._gathered)) if self._watch else []
        return (ready[0] if ready else None), [line[: limits.OUTPUT_BYTES // 8] for line in lines]

    async def send_ready(self) -> None:
        spec = self._run.spec
        if spec.ready is None and not spec.ready_port:
            return
        try:
            async with asyncio.timeout(spec.ready_timeout):
                line = await self._until_ready()
        except TimeoutError:
            lack = "no line matched its pattern" if self._ready else f"nothing listened on port {spec.ready_port}"
            why = f"it was not ready after {format_duration(spec.ready_timeout or 0)}: {lack}"
            return self._run.stop(Stop("failed", why=why))
        while not await self._emit("ready", f"ready-{self._run.id}", line):
            await asyncio.sleep(0.2)

    async def _until_ready(self) -> str:
        """With both a pattern and a port, it needs both."""
        port = self._run.spec.ready_port
        line = f"listening on port {port}" if self._run.spec.ready is None else await asyncio.shield(self._ready_line)
        while port and not await asyncio.to_thread(is_listening, port):
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        return line

    async def send_matches(self) -> None:
        while await self._has_matches.wait():
            self._has_matches.clear()
            message_id, is_sent = f"event-{new_token()}", False
            while not is_sent:
                count = len(self._gathered)
                lines = "\n".join(self._gathered[:_MOST_LINES])
                is_sent = await self._emit("watch", message_id, lines, has_more=count > _MOST_LINES)
                if is_sent:
                    del self._gathered[:count]
                    if not self._gathered:
                        self._has_matches.clear()
                await asyncio.sleep(_SECONDS_BETWEEN_EVENTS)

    async def _emit(self, role: str, message_id: str, lines: str, *, has_more: bool = False) -> bool:
        """False if it must be tried again: Redis is away, or the last event has not been placed."""
        state = self._run.state
        self._run.worker.outbox.flush(self._run.log)  # Whoever is told of a line can then read it.
        envelope = events.printed(state, role, lines, has_more=has_more)
        event = tasks.emit(id=state.id, role=role, message=message_id, envelope=envelope, number=self._run.attempt)
        with contextlib.suppress(BrokerError):
            return await self._run.worker.contact.call(event)
        return False
