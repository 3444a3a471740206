"""Holds a task to its sandboxes. One stage works out what they allow here, and a later one starts the process in that.

A stage between the two may read `run.sandbox`, and add to `run.reachable` and `run.visible`.
"""

import asyncio
import os
import shutil
import signal
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from pitasks.agents.runner import Runner
from pitasks.machine import linux
from pitasks.machine.files import remove_path
from pitasks.machine.processes import has_processes
from pitasks.machine.spawn import Spawner, check_program
from pitasks.policy.sandbox import bubblewrap, hiding, paths, planted, scratch, seatbelt, wording
from pitasks.policy.sandbox.layout import Additions, Layout
from pitasks.policy.sandbox.placeholders import Placeholders
from pitasks.policy.sandbox.resolving import Move, can_write, for_children, resolve
from pitasks.policy.sandbox.wrapper import Wrapper
from pitasks.records.errors import Refused
from pitasks.records.sandbox import Sandbox
from pitasks.records.text import some_of
from pitasks.tasks import sandboxed_copies
from pitasks.workers.run_context import RunContext, stage
from pitasks.workspaces import places
from pitasks.workspaces.copies import Copy

_DAEMON_CHECK_SECONDS = 2.0


@stage(when=lambda run: run.spec.sandboxes and run.spec.workspace)
async def check_workspace(run: RunContext) -> AsyncIterator[None]:
    sandboxed_copies.check_git(resolve(run.spec.sandboxes, _home(run)))
    yield


@stage(when=lambda run: run.spec.sandboxes)
async def resolve_sandbox(run: RunContext) -> AsyncIterator[None]:
    sandbox = _resolve(run)
    run.sandbox = replace(sandbox, read_only=planted.own_code_in(sandbox) + sandbox.read_only)
    run.childrens_sandbox = for_children(run.sandbox, run.spec.sandboxes, _named_sockets(run))
    with _cleanup(run) as cleanup:
        if sandbox.scratch or run.spec.agent:
            _give_scratch_folder(run, run.sandbox, cleanup)
        yield
    if run.child.has_started:
        has_failed = run.child.status != 0 and not run.stopped
        if has_failed or wording.looks_blocked(run.log.excerpt()[0]):
            run.notes.append(wording.note(sandbox))


@stage(when=lambda run: run.sandbox)
async def enter_sandbox(run: RunContext) -> AsyncIterator[None]:
    sandbox = run.program_sandbox or run.sandbox
    assert sandbox
    run.environment = hiding.without_credentials(run.environment, run.worker.options.address)
    restored: list[str] = []
    with _cleanup(run) as cleanup:
        lay_out = partial(Layout, sandbox, additions := _additions(run))
        if linux.IS_LINUX:
            cleanup.callback((placeholders := Placeholders()).release)
            lay_out = partial(bubblewrap.lay_out, sandbox, additions, placeholders)
        has_search = any(map(paths.needs_search, sandbox.read_only + sandbox.unreadable))
        layout = await asyncio.to_thread(lay_out) if has_search else lay_out()
        if layout.access(os.path.realpath(os.fsdecode(run.cwd))) == "none":
            raise Refused(f"its sandbox hides its directory, {os.fsdecode(run.cwd)}", "give another as <<option:cwd>>")
        if linux.IS_LINUX:
            run.spawner = spawner = _InBubblewrap(run, sandbox, layout)
            cleanup.callback(spawner.wrapper.close)
            restored = cleanup.enter_context(bubblewrap.links_kept(layout))
        else:
            check_program(run.argv, run.cwd, run.environment)
            terminal = os.ttyname(run.child.terminal[1]) if run.child.terminal else None
            run.argv = [*map(os.fsencode, seatbelt.prefix(sandbox, layout, terminal)), *run.argv]
        yield
    if restored:
        run.notes.append(f"it changed protected links, which were put back: {some_of(restored, 3)}")


def widen_for_program(run: RunContext, runner: Runner) -> None:
    """An agent program needs its provider and its own files. Its runner keeps those from its tools."""
    assert run.sandbox
    if not linux.IS_LINUX:
        raise Refused(
            f"macOS can't put one sandbox inside another, which a sandboxed {runner.plan.runner} needs for its tools",
            "run it on Linux with <<option:on>>, or ask for no sandbox, as with `unsandboxed: true`",
        )
    folders = os.fsdecode(run.environment.get(b"PATH", os.defpath)).split(":")
    search = ":".join(os.path.join(os.fsdecode(run.cwd), folder) for folder in folders)
    for name in (runner.plan.runner, "node", "bash"):
        if found := shutil.which(name, path=search):
            planted.refuse_if_writable(run.sandbox, found, "with the network and the agent's login")
    own, home = runner.own_paths(_inherited(run)), _home(run)
    for path in (paths.absolute(path, home) for path in own.writable):
        if not Path(path).suffix:  # It couldn't make its own folder, since the one above is read-only.
            os.makedirs(path, 0o700, exist_ok=True)
        run.reachable.append(os.path.realpath(path))
    run.visible += own.readable
    read_only = run.sandbox.read_only + tuple(paths.absolute(path, home) for path in own.read_only)
    # A program's own sandbox talks to it through Unix sockets.
    run.program_sandbox = replace(run.sandbox, read_only=read_only, network=True, unix_sockets=True)


def _give_scratch_folder(run: RunContext, sandbox: Sandbox, cleanup: ExitStack) -> None:
    """An agent program gets one even where its tools don't."""
    folder = scratch.folder_of(run.mark)
    folder.mkdir(0o700)
    cleanup.callback(threading.Thread(target=remove_path, args=[folder]).start)  # A cache can be large.
    run.reachable.append(str(folder))
    usual = os.path.realpath(os.fsdecode(run.environment.get(b"TMPDIR") or b"/tmp"))
    is_hidden = paths.is_within_any(usual, hiding.usual_sockets())
    if is_hidden or not (can_write(sandbox, usual) and os.path.isdir(usual)):
        run.environment[b"TMPDIR"] = bytes(folder)
    if sandbox.scratch:
        run.sandbox = replace(sandbox, writable=(*sandbox.writable, str(folder)))
        if os.geteuid() == 0:  # Root's tar would fail, since no file in there can be given to another user.
            run.environment.setdefault(b"TAR_OPTIONS", b"--no-same-owner")
        for name, cache in scratch.caches_in(folder).items():
            chosen = run.environment.get(name)
            if not (chosen and can_write(sandbox, os.fsdecode(os.path.realpath(os.path.join(run.cwd, chosen))))):
                run.environment[name] = cache


def _additions(run: RunContext) -> Additions:
    # A place for copies that is not yet made is hidden too, since the worker tidies whatever it finds there.
    hidden = [*hiding.own_files(run.worker.options.address), *map(str, places.candidates())]
    hidden += hiding.usual_sockets() + _named_sockets(run)
    visible, uncovered = run.visible + hiding.needed_files(), [hiding.DISKS]
    # A task that a subagent launched from its copy has no workspace of its own, and needs to see that one.
    if copy := Copy.around(Path(os.fsdecode(run.cwd))):
        visible += [str(copy.folder), str(copy.objects)]
        uncovered.append(str(copy.path))
    return Additions(hidden, visible, uncovered, run.reachable)


def _named_sockets(run: RunContext) -> list[str]:
    return hiding.named_sockets(_inherited(run)) + hiding.named_sockets(os.environ)


def _resolve(run: RunContext) -> Sandbox:
    sandboxes, home = run.spec.sandboxes, _home(run)
    if not run.spec.workspace:
        return resolve(sandboxes, home)
    copy = run.copy
    original = os.fsdecode(copy.record.snapshot.root)
    sandbox = resolve(sandboxes, home, Move(original, str(copy.path)))
    own = [dot_git.path for dot_git in copy.contents.dot_gits().values()]
    root = copy.contents.start.layout.repositories.get(b"")
    originals = os.fsdecode(root.folder) if root and root.folder and copy.record.is_local else f"{original}/.git"
    # It may commit in the copy if it could have in the original. An agent program may run git there unconfined.
    if can_write(resolve(sandboxes, home), f"{originals}/objects"):
        run.reachable += map(str, own)
        own = [path / name for path in own for name in ("config", "hooks", "objects/info")]
    return replace(sandbox, read_only=(*sandbox.read_only, *map(str, own)))


def _inherited(run: RunContext) -> dict[str, str]:
    """Not the launch's own variables, which a model may have chosen."""
    return {os.fsdecode(name): os.fsdecode(value) for name, value in run.inherited.variables.items()}


def _home(run: RunContext) -> str:
    inherited = run.inherited.variables.get(b"HOME")
    return os.fsdecode(inherited) if inherited else os.path.expanduser("~")


class _InBubblewrap(Spawner):
    def __init__(self, run: RunContext, sandbox: Sandbox, layout: Layout) -> None:
        self._run, self._bare, self.wrapper = run, run.spawner, Wrapper(sandbox, layout)
        run.child.wrapper, run.child.unwrap_status = "bwrap", self._unwrap_status

    def spawn(
        self, task_id: str, argv: list[bytes], cwd: bytes, environment: dict[bytes, bytes], stdio: tuple[int, ...]
    ) -> int:
        def spawn_bare(argv: list[bytes], environment: dict[bytes, bytes], stdio: tuple[int, ...]) -> int:
            return self._bare.spawn(task_id, argv, cwd, environment, stdio)

        check_program(argv, cwd, environment)
        return self.wrapper.start(spawn_bare, argv, cwd, environment, stdio)

    def _unwrap_status(self, status: int) -> int:
        child = self._run.child
        try:
            status = self.wrapper.status_of_command(status)
        except Refused as refusal:
            child.has_started = False
            self._run.fail_to_start(refusal)
        if self.wrapper.left_nothing:
            child.left_nothing = True
            with suppress(OSError):  # The task could forge that report. With its init, all in the sandbox ends.
                os.killpg(child.pid, signal.SIGKILL)
        return status


@contextmanager
def _cleanup(run: RunContext) -> Iterator[ExitStack]:
    """What is added to it waits for any daemons that the task keeps, since they are still in its sandbox."""
    with ExitStack() as stack:
        yield stack
        if run.spec.keep_daemons and not run.child.left_nothing and has_processes(run.mark):
            threading.Thread(target=_close_after_daemons, args=(run.mark, stack.pop_all()), daemon=True).start()


def _close_after_daemons(task_id: str, stack: ExitStack) -> None:
    with stack:
        while has_processes(task_id):
            time.sleep(_DAEMON_CHECK_SECONDS)
