"""A handle on one task, or on a map."""

import threading
from collections.abc import Generator, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from pitasks.broker import fleet, tasks
from pitasks.records.errors import BadInput, PitasksError
from pitasks.records.logs import Channel
from pitasks.records.results import Record, Result
from pitasks.relay.both_ways import Stream, threaded
from pitasks.relay.mailbox import Mailbox
from pitasks.relay.waiting import Mode, Waiting
from pitasks.tasks import launch, leases, logs
from pitasks.tasks.logs import Chunk
from pitasks.tasks.options import FOR_SUBAGENTS, AgentOptions, RunOptions

if TYPE_CHECKING:
    from pitasks.tasks.forwarding import Forward
    from pitasks.tasks.rerunning import Rerun


class Waiter(launch.LaunchContext, Protocol):
    """What a task needs of the session that it was reached through."""

    mailbox: Mailbox

    def waiting_for(self, ids: list[str], mode: Mode = ..., *, pingable: bool = ..., prefix: str = ...) -> Waiting: ...


class Task:
    def __init__(self, session: Waiter, id: str, record: Record | None = None, is_served: bool = False) -> None:
        self.session = session
        self.id = id
        self._is_served = is_served
        if record:
            self.record = record

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Task) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def aio(self) -> "AsyncTask":
        """Its calls for asyncio, as in `await task.aio.kill()`."""
        return AsyncTask(self)

    @cached_property
    def record(self) -> Record:
        """The record as it was at launch, or when first asked for. `result()` is always fresh."""
        return tasks.look_at(self.session.broker, self.id).result

    @property
    def notice(self) -> str | None:
        """Set if the task is queued where no worker serves, or none could ever fit it: why, and what to do."""
        if self._is_served or self.record.state != "queued":
            return None
        broker, queue = self.session.broker, self.record.queue or ""
        if notice := fleet.unserved_notice(broker, queue):
            return notice
        from pitasks.broker.queues import too_large  # Few launches get this far.

        cause = too_large(broker, queue, tasks.look_at(broker, self.id).state.needs)
        return cause and f"queued, and {cause}"

    def wait(self, timeout: float | None = None) -> Result:
        """Blocks until it ends. This is its delivery, so no message follows. `TimeoutError` stops nothing."""
        with self.session.waiting_for([self.id]) as waiting:
            results = waiting.all_results(timeout)
            waiting.close(results.values())
        return results[self.id]

    def __await__(self) -> Generator[Any, None, Result]:
        """`await task` is `wait` for asyncio."""
        from pitasks.relay.async_waiting import result_of  # It imports asyncio.

        return result_of(self.session.broker, self.session.waiting_for, self.id).__await__()

    def wait_ready(self, timeout: float | None = None) -> Result:
        """Like `wait`, but returns the result so far once the task is ready."""
        result = self._wait_once("take-ready", timeout)
        return result if result.outcome else self.result()

    def wait_watch(self, timeout: float | None = None) -> Result:
        """Like `wait`, but returns at the next lines that match `watch`. They are the `output` of its result so far."""
        return self._wait_once("take-watch", timeout)

    def _wait_once(self, mode: Mode, timeout: float | None) -> Result:
        with self.session.waiting_for([self.id], mode) as waiting:
            [result] = waiting.results(timeout)
            waiting.close([result])
        return result

    def done(self) -> bool:
        """Whether it has ended, in any way. This only looks."""
        return tasks.look_at(self.session.broker, self.id).result.outcome is not None

    def result(self) -> Result:
        """The result so far. This only looks."""
        return self.details().result

    def details(self) -> tasks.Details:
        """The result so far, with the command and directory of the launch."""
        details = tasks.look_at(self.session.broker, self.id)
        if details.about.options.get("tty"):
            from pitasks.tasks import terminals  # At the top, it would slow every command.

            if (screen := terminals.screen(self.session.broker, details)) is not None:
                details.result.output = screen
                return details
        if not (details.result.outcome or details.state.map):
            details.result.output, details.result.dropped_bytes = logs.output_so_far(self.session.broker, details)
        return details

    def logs(self, attempt: int | None = None) -> str:
        """All of its output that is kept, as clean text with any gap marked. By default, of its latest attempt."""
        return "".join(logs.as_text(self.chunks(attempt=attempt)))

    def stdout(self) -> str:
        """All that it has written there, unchanged. It must have been launched with `split=True`."""
        return self._written("out")

    def stderr(self) -> str:
        return self._written("err")

    def _written(self, channel: Channel) -> str:
        if not tasks.look_at(self.session.broker, self.id).about.options.get("split"):
            raise BadInput(f"{self.id} has stdout and stderr as one", "read logs(), or launch it with split=True")
        chunks = [chunk for chunk in self.chunks() if chunk.channel == channel]
        if dropped := sum(chunk.dropped for chunk in chunks):
            raise PitasksError(f"{dropped:,} bytes of its std{channel} were not kept", "chunks() has the rest")
        return b"".join(chunk.data for chunk in chunks).decode(errors="replace")

    def follow(self) -> Stream[str]:
        """Its output as clean text, from the start and then as it comes, until it ends. `async for` works too."""

        def texts(stop: threading.Event) -> Iterator[str]:
            chunks = logs.chunks(self.session.broker, self.id, follow=True, stop=stop)
            yield from filter(None, logs.as_text(chunks, live=True))

        return Stream(texts)

    def chunks(self, *, follow: bool = False, until_ready: bool = False, attempt: int | None = None) -> Stream[Chunk]:
        """Its raw output."""
        broker = self.session.broker
        return Stream(
            lambda stop: logs.chunks(
                broker, self.id, follow=follow, until_ready=until_ready, stop=stop, attempt=attempt
            )
        )

    def kill(self, origin: str = "user", *, force: bool = False) -> bool:
        """Asks it to stop, and returns at once: `wait` gives the result. False if it had already ended."""
        return bool(leases.kill(self.session.broker, [self.id], origin, force=force))

    def rerun(self, *, failed: bool = False, **changes: Any) -> "Task":
        """Launches it again, with the same options but for `changes`. A persistent one that is up is restarted.

        With `failed`, only what did not complete is run, and if that is nothing, this is returned as it is.
        """
        from pitasks.tasks.rerunning import recall  # It brings a parser's worth of imports.

        rerun = recall(self.session.broker, self.id, changes, failed=failed)
        return launch_again(self.session, rerun) if rerun else self

    def input(self, text: str | bytes) -> None:
        """Writes exactly this to its stdin. For a subagent, steers it or answers its ping."""
        if text:
            tasks.send_input(self.session.broker, self.id, text.encode() if isinstance(text, str) else text)

    def press(self, *keys: str) -> None:
        """For a task with `tty=True`: keys such as "Ctrl-C", "Up", "Enter" and "q"."""
        from pitasks.tasks import terminals

        terminals.press(self.session.broker, self.id, keys)

    def screen(self) -> str:
        """For a task with `tty=True`: what its terminal shows, once the program has answered what was just typed."""
        from pitasks.tasks import terminals

        terminals.check_terminal(details := tasks.look_at(self.session.broker, self.id))
        shown = terminals.screen(self.session.broker, details, settled=True)
        return self.result().output if shown is None else shown

    def forward(self, port: int, local: int | None = None) -> "Forward":
        """Brings a port of its machine to 127.0.0.1 here, until that is closed. With `local=0`, read its `port`."""
        from pitasks.tasks.forwarding import Forward, ports_of  # At the top, it would slow every command.

        return Forward(self.session.broker, self.id, ports_of(port if local is None else f"{port}:{local}"))

    def patch(self) -> bytes:
        """What a task that ran in a workspace changed, as a git patch."""
        from pitasks.workspaces import patches  # At the top, it would slow every command.

        return b"".join(patches.read(self.session.broker, self.id))

    def apply(self, cwd: str | Path = ".", *, three_way: bool = False, branch: str | None = None) -> Mapping[str, str]:
        """Applies that patch, whole or not at all. Returns each path with git's letter for its change.

        With `three_way`, a conflict is marked in its file, whose letter is U. A `branch` is made in place of any edit.
        """
        from pitasks.workspaces import patches

        return patches.apply(self.session.broker, self.id, Path(cwd), three_way=three_way, branch=branch)

    def outputs(self) -> Mapping[str, int]:
        """The size of each file that it kept with `output=`, by its path from the project's root."""
        from pitasks.workspaces.outputs import getting

        listed = getting.listed(self.session.broker, tasks.look_at(self.session.broker, self.id))
        return dict(sorted((output.name, output.size) for output in listed))

    def get(self, *paths: str | Path, to: str | Path | None = None, cwd: str | Path = ".") -> list[Path]:
        """Writes those files, or the ones that `paths` names, below the project's root or `to`. Returns where."""
        from pitasks.workspaces.outputs import getting

        return getting.get(self.session.broker, self.id, list(map(str, paths)), Path(cwd), Path(to) if to else None)

    def close_input(self) -> None:
        tasks.send_input(self.session.broker, self.id, b"")


class Map(Task):
    """One command for each of many items. As a task it has one result, which counts them and lists the failures."""

    def item(self, number: int) -> Task:
        """They count from 1. One is a task only once it has been queued."""
        return Task(self.session, launch.whole_ids(self.session, f"{self.id}.{number}")[0])

    def results(self) -> list[Result]:
        """Each item's result so far, in the order of the items. A result's `name` is its item. This only looks."""
        from pitasks.tasks import items  # At the top, it would slow every command.

        return list(items.in_order(self.session.broker, self.id))

    def as_completed(self) -> Stream[Result]:
        """Each item's result as it ends, until the map has. `async for` works too. This only looks."""
        from pitasks.tasks import items

        def results(stop: threading.Event) -> Iterator[Result]:
            broker, details = self.session.broker, tasks.look_at(self.session.broker, self.id)
            for _, ended in items.rounds(broker, details, items.looks, lambda _: not stop.is_set()):
                yield from (item.result for item in ended)

        return Stream(results)

    def rerun(self, *, failed: bool = False, **changes: Any) -> "Map":
        return cast(Map, super().rerun(failed=failed, **changes))


class AsyncTask:
    """A task's calls that reach the broker, each to be awaited."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.done, self.result, self.details = threaded(task.done), threaded(task.result), threaded(task.details)
        self.logs, self.stdout, self.stderr = threaded(task.logs), threaded(task.stdout), threaded(task.stderr)
        self.input, self.close_input = threaded(task.input), threaded(task.close_input)
        self.press, self.screen, self.forward = threaded(task.press), threaded(task.screen), threaded(task.forward)
        self.kill, self.rerun = threaded(task.kill), threaded(task.rerun)
        self.patch, self.apply = threaded(task.patch), threaded(task.apply)
        self.outputs, self.get = threaded(task.outputs), threaded(task.get)
        as_map = Map(task.session, task.id)
        self.item, self.results = threaded(as_map.item), threaded(as_map.results)

    async def wait(self, timeout: float | None = None) -> Result:
        import asyncio

        return await asyncio.wait_for(self._task, timeout)

    async def wait_ready(self, timeout: float | None = None) -> Result:
        result = await self._wait_once("take-ready", timeout)
        return result if result.outcome else await self.result()

    async def wait_watch(self, timeout: float | None = None) -> Result:
        return await self._wait_once("take-watch", timeout)

    async def _wait_once(self, mode: Mode, timeout: float | None) -> Result:
        from pitasks.relay.async_waiting import cancellable, in_own_thread

        with cancellable(self._task.session.waiting_for([self._task.id], mode)) as waiting:
            [result] = await in_own_thread(lambda: list(waiting.results(timeout)), waiting.interrupt)
            waiting.close([result])
        return result


def handle(session: Waiter, id: str, record: Record | None = None, is_served: bool = False) -> Task:
    return (Map if id.startswith("m") else Task)(session, id, record, is_served)


def launch_again(session: Waiter, rerun: "Rerun", origin: str = "user") -> Task:
    from pitasks.tasks.rerunning import make_way

    make_way(session, rerun, origin)
    if agent := rerun.earlier.result.agent:
        from pitasks.agents.launching import launch_agent

        options = cast(AgentOptions, {name: value for name, value in rerun.options.items() if name in FOR_SUBAGENTS})
        record, is_served = launch_agent(session, agent, str(rerun.work), options)
    else:
        record, is_served = launch.start(session, rerun.work, cast(RunOptions, rerun.options))
    return handle(session, record.id, record, is_served)
