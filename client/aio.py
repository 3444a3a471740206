"""The same sessions for asyncio. Each blocking call runs in a thread, and cancelling a wait releases it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self, Unpack

from pitasks.broker.sessions import SessionInfo
from pitasks.records.results import Record, Result
from pitasks.relay.async_waiting import cancellable, in_own_thread, uninterrupted
from pitasks.relay.messages import Message
from pitasks.relay.peers import Mail
from pitasks.relay.waiting import Waiting
from pitasks.session import Session, Tasks
from pitasks.task import Map, Task
from pitasks.tasks.launch import Command
from pitasks.tasks.mapping import Item
from pitasks.tasks.options import AgentOptions, RunOptions


class AsyncSession:
    """`async with AsyncSession(...)` takes what `Session` takes. `.sync` is that `Session`."""

    sync: Session

    def __init__(self, id: str | None = None, url: str | None = None, **options: Any) -> None:
        self._open = lambda: Session(id, url, **options)

    async def __aenter__(self) -> Self:
        self.sync = await asyncio.to_thread(self._open)
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await asyncio.to_thread(self.sync.__exit__, *exception)

    async def run(self, command: Command, **options: Unpack[RunOptions]) -> Task:
        return await asyncio.to_thread(self.sync.run, command, **options)

    async def map(
        self,
        command: Command,
        items: Iterable[Item] | None = None,
        *,
        shards: int | None = None,
        jobs: int | None = None,
        max_fails: int | None = None,
        **options: Unpack[RunOptions],
    ) -> Map:
        return await asyncio.to_thread(
            self.sync.map, command, items, shards=shards, jobs=jobs, max_fails=max_fails, **options
        )

    async def agent(self, agent: str, prompt: str, **options: Unpack[AgentOptions]) -> Task:
        return await asyncio.to_thread(self.sync.agent, agent, prompt, **options)

    async def task(self, id: str) -> Task:
        task = await asyncio.to_thread(self.sync.task, id)
        task.record = await task.aio.result()
        return task

    async def kill_all(self, origin: str = "user", *, force: bool = False) -> list[Task]:
        return await asyncio.to_thread(self.sync.kill_all, origin, force=force)

    async def cost(self) -> float | None:
        return await asyncio.to_thread(self.sync.cost)

    async def tasks(self, *, all: bool = False) -> list[Record]:
        return await asyncio.to_thread(self.sync.tasks, all=all)

    async def peers(self) -> list[SessionInfo]:
        return await asyncio.to_thread(self.sync.peers)

    async def send(self, peer: str, text: str, **options: Any) -> Mail:
        return await asyncio.to_thread(self.sync.send, peer, text, **options)

    async def wait(self, tasks: Tasks | None = None, timeout: float | None = None) -> list[Result]:
        ids = await _ids(self.sync, tasks)
        with cancellable(self.sync.waiting_for(ids)) as waiting:
            results = await in_own_thread(lambda: waiting.all_results(timeout), waiting.interrupt)
            ordered = [results[task_id] for task_id in ids]
            ordered = await _still_owed(waiting, ordered) if tasks is None else ordered
            waiting.close(results.values())
        return ordered

    async def as_completed(self, tasks: Tasks | None = None, timeout: float | None = None) -> AsyncIterator[Result]:
        with cancellable(self.sync.waiting_for(await _ids(self.sync, tasks))) as waiting:
            rounds = waiting.rounds(timeout)
            while arrived := await in_own_thread(lambda: next(rounds, None), waiting.interrupt):
                for result in arrived:
                    if tasks is not None or await _still_owed(waiting, [result]):
                        waiting.ack([result])
                        yield result

    async def messages(self, timeout: float | None = None) -> AsyncIterator[Message]:
        """Acknowledge each with `await session.ack(message)`."""
        reader = self.sync.mailbox.reader()
        messages = reader.messages(timeout)
        try:
            while message := await in_own_thread(lambda: next(messages, None), reader.interrupt):
                yield message
        finally:
            await asyncio.to_thread(reader.close)

    async def ack(self, message: Message) -> None:
        await asyncio.to_thread(message.ack)


async def _still_owed(waiting: Waiting, results: list[Result]) -> list[Result]:
    return await uninterrupted(asyncio.to_thread(waiting.not_taken, results, only_owed=True))


async def _ids(session: Session, tasks: Tasks | None) -> list[str]:
    several = [tasks] if isinstance(tasks, str | Task) else None if tasks is None else list(tasks)
    if several is not None and all(isinstance(task, Task) for task in several):
        return session.resolve_all(several)
    return await asyncio.to_thread(lambda: session.resolve_all(session.owed() if several is None else several))
