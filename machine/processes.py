"""Finds every process of a task, and no other's, and stops them.

psutil is imported where it is used, since it would cost an idle worker over 1 MiB.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pitasks.machine import linux, macos, tag_files
from pitasks.machine.helpers import Helpers
from pitasks.machine.liveness import Process, start_tick, start_time
from pitasks.records.attempts import ATTEMPT_VARIABLE, run_id

if TYPE_CHECKING:
    import psutil

MARKER = "PITASKS_TASK"
# The private server and worker outlive whichever task happened to start them.
_DAEMON = "PITASKS_DAEMON"
# A process that forks and exits between the listing and the look at it leaves a child that is not on the list.
_LISTINGS = 3


@dataclass(eq=False)
class Target:
    """What marks a process as a task's: its environment marker or tag, session, output, or an ancestor that has one."""

    task_id: str
    main: Process | None = None
    # The main process's pid, where that was only just reaped and so can't yet name a stranger's session.
    session: int | None = None
    outputs: frozenset[str] = frozenset()
    # What began before this is not the task's, even if it was handed the task's output, as ssh's master is.
    not_before: int = 0
    # Seconds from the start: before SIGTERM, before SIGKILL, and before giving up.
    term_after: float = 0
    kill_after: float = 3
    give_up_after: float = 8
    # Helpers that are still at work are waited for. With `keeps_daemons`, all else is left alone too.
    helpers: Helpers | None = None
    keeps_daemons: bool = False
    # The name of processes that end by themselves after those under them, and get no signal but the last.
    wrapper: str | None = None
    # Filled in as it is stopped.
    wrappers: set[psutil.Process] = field(default_factory=set)
    signalled: dict[psutil.Process, str] = field(default_factory=dict)
    survivors: list[str] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)
    _pipes: list[int] = field(default_factory=list, init=False)
    _doubts_ages: bool = field(default=False, init=False)

    def add_outputs(self, descriptors: Iterable[int]) -> None:
        """Takes our ends of the task's output pipes, while they are open."""
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                if macos.IS_MACOS:  # A copy keeps the pipe's name from passing to a stranger's.
                    self._pipes.append(os.dup(descriptor))
                self.outputs |= {(macos if macos.IS_MACOS else linux).pipe_name(descriptor)}


class _Search:
    """One pass over the process table, however many tasks are being stopped. It raises nothing."""

    def __init__(self, targets: list[Target]) -> None:
        # Why the search may have missed a process.
        self.error: Exception | None = None
        self._marked: dict[Target, set[psutil.Process]] = defaultdict(set)
        self._children: dict[int, list[psutil.Process]] = defaultdict(list)
        self._parents: dict[psutil.Process, int] = {}
        try:
            import psutil

            self._index(targets)
            seen = {0, os.getpid(), os.getppid()}
            for _ in range(_LISTINGS):
                if not (pids := set(psutil.pids()) - seen):
                    break
                seen |= pids
                for pid in sorted(pids):
                    self._try_to_place(pid)
        except Exception as error:
            self.error = error

    def members(self, target: Target) -> list[psutil.Process]:
        """Parents come first, so that a shell dies of a signal and does not carry on when its child does."""
        family = self._with_descendants(self._marked[target])
        pids = {process.pid for process in family}
        eldest = [process for process in family if self._parents[process] not in pids]
        return self._with_descendants(eldest)

    def _with_descendants(self, processes: Iterable[psutil.Process]) -> list[psutil.Process]:
        family = list(processes)
        seen = set(family)
        for process in family:
            family += (new := [child for child in self._children[process.pid] if child not in seen])
            seen.update(new)
        return family

    def _index(self, every: list[Target]) -> None:
        self._earliest = min(target.not_before for target in every)
        self._doubts_ages = any(target._doubts_ages for target in every)
        self._by_id = {target.task_id: target for target in every}
        self._by_tag = {linux.tag_for(target.task_id): target for target in every}
        self._by_file = {tag_files.name_for(one.task_id): one for one in every if tag_files.is_held(one.task_id)}
        self._by_output = {name: one for one in every if one._pipes or not macos.IS_MACOS for name in one.outputs}
        self._known = {process: target for target in every for process in target.signalled}
        # In this order, a main process that exits between the two lines is caught by one of them.
        self._by_session = {one.main.pid: one for one in every if one.main and one.main.is_alive()}
        self._by_session |= {one.session: one for one in every if one.session and start_time(one.session) is None}

    def _try_to_place(self, pid: int) -> None:
        import psutil

        try:
            self._place(pid)
        except (psutil.Error, ProcessLookupError, FileNotFoundError, PermissionError):
            pass
        except Exception as error:
            self.error = error

    def _place(self, pid: int) -> None:
        import psutil

        if (start := start_time(pid)) is None:
            return
        # Only Linux's ages can be trusted. Elsewhere they go by the wall clock, which may have been set back.
        if (began := start_tick(start)) < self._earliest and linux.IS_LINUX:
            return
        process = psutil.Process(pid)
        parent = process.ppid()
        session = os.getsid(pid)
        target = self._known.get(process) or self._by_session.get(session)
        # What the worker starts for itself may catch a task's tag, and until its exec any child has all our pipes.
        if not target and session != os.getsid(0):
            environment = _environment(process)
            if _DAEMON in environment:
                return
            target = self._by_tag.get(linux.tag_of(pid) or 0) or self._by_id.get(_mark_in(environment))
            is_young = began >= self._earliest or self._doubts_ages
            if not target and MARKER not in environment and is_young and parent != os.getpid():
                target = self._by_open_files(process, began)
        self._parents[process] = parent
        self._children[parent].append(process)
        if target:
            self._marked[target].add(process)

    def _by_open_files(self, process: psutil.Process, began: int) -> Target | None:
        with contextlib.suppress(Exception):  # See `_environment`.
            for file in process.open_files() if self._by_file else ():
                if target := self._by_file.get(os.path.basename(file.path)):
                    return target
        held_by = macos.pipes_to if macos.IS_MACOS else linux.open_files
        with contextlib.suppress(OSError):
            for name in held_by(process.pid) if self._by_output else ():
                if (target := self._by_output.get(name)) and began >= target.not_before:
                    return target
        return None


def _environment(process: psutil.Process) -> dict[str, str]:
    try:
        return process.environ()
    except Exception:  # On macOS psutil reports a refusal in several ways, SystemError and RuntimeError among them.
        return {}


def _mark_in(environment: dict[str, str]) -> str:
    try:
        return run_id(environment[MARKER], int(environment.get(ATTEMPT_VARIABLE, 1)))
    except (LookupError, ValueError):
        return ""


def memory_used(targets: list[Target]) -> list[int]:
    """The bytes that each one's processes have in memory. Where the system can tell, shared pages count once."""
    search = _Search(targets) if targets else None
    return [sum(map(_memory_of, search.members(target))) for target in targets if search]


def _memory_of(process: psutil.Process) -> int:
    with contextlib.suppress(Exception):  # It has gone.
        return linux.share_of_memory(process.pid) or int(process.memory_info().rss)
    return 0


def has_processes(task_id: str) -> bool:
    return bool(_Search([target := Target(task_id)]).members(target))


def step(targets: list[Target]) -> list[Target]:
    """Signals what is due, and returns the targets that are finished. Each is finished in time, whatever fails."""
    search = _Search(targets)
    done = [target for target in targets if _advance(target, search.members(target), search.error)]
    for target in done:
        tag_files.remove(target.task_id)
        while target._pipes:
            os.close(target._pipes.pop())
    return done


def _advance(target: Target, members: list[psutil.Process], error: Exception | None) -> bool:
    helpers = target.helpers
    working = helpers.still_working(members) if helpers else set()
    if target.keeps_daemons:
        return not working and (not members or time.monotonic() - target.began >= target.term_after)
    for process in members if target.wrapper else ():
        with contextlib.suppress(Exception):  # It has gone.
            if process.name() == target.wrapper:
                target.wrappers.add(process)
    if working:
        members = [process for process in members if process not in working | target.wrappers]
    if working and not members:
        target.began = time.monotonic()  # Should they be given up on, they get the usual time to stop.
        return False
    elapsed = time.monotonic() - target.began
    if not members and not error:
        # A tag that is still held, by nobody young enough, means that the clock was set back.
        if target._doubts_ages or not tag_files.is_held(target.task_id):
            return True
        target._doubts_ages = True
        return False
    has_news = not all(process in target.signalled for process in members)
    if elapsed >= target.term_after:
        for process in members:
            _signal(target, process, is_overdue=elapsed >= target.kill_after)
    # A little longer for newcomers, but not for ever: it may fork faster than it can be killed.
    if elapsed < target.give_up_after + 2 * has_news:
        return False
    target.survivors = [target.signalled.get(process, f"pid {process.pid}") for process in members]
    if error:
        target.survivors.append(f"any that could not be seen ({type(error).__name__}: {error})")
    return True


def _signal(target: Target, process: psutil.Process, *, is_overdue: bool) -> None:
    is_new = process not in target.signalled
    if is_new:
        target.signalled[process] = f"pid {process.pid}"
        with contextlib.suppress(Exception):
            target.signalled[process] = f"{process.name()} (pid {process.pid})"
    # psutil checks the kernel's own start time before each signal, so a reused pid is safe and no clock matters.
    with contextlib.suppress(Exception):  # If it lives on, the next search finds it again.
        if is_overdue:
            process.kill()
        elif is_new and process not in target.wrappers:
            process.terminate()
            process.send_signal(signal.SIGCONT)


def stop_now(targets: list[Target]) -> None:
    """Blocks until the targets' processes are gone or given up on."""
    while targets:
        done = step(targets)
        targets = [target for target in targets if target not in done]
        time.sleep(0.02 * bool(targets))


def kill_descendants(seconds: float) -> None:
    """For a process that adopts orphans: kills all that hangs from it, the private server aside."""
    import psutil

    deadline = time.monotonic() + seconds
    while (doomed := [child for child in psutil.Process().children() if _is_doomed(child)]) and (
        time.monotonic() < deadline
    ):
        for child in doomed:
            with contextlib.suppress(psutil.Error):
                child.kill()
        time.sleep(0.005)


def _is_doomed(process: psutil.Process) -> bool:
    import psutil

    try:
        return process.status() != psutil.STATUS_ZOMBIE and _DAEMON not in process.environ()
    except psutil.AccessDenied:
        return True
    except psutil.Error:
        return False
