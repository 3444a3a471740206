"""Gives a workspace task its dependencies, and runs the `setup` of its project's pitasks.toml."""

import asyncio
import re
import shlex
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from pitasks.broker.stored import read_spec
from pitasks.machine.files import remove_path
from pitasks.policy.sandbox import scratch
from pitasks.records.errors import PitasksError
from pitasks.records.results import Ending
from pitasks.records.sandbox import Sandbox
from pitasks.records.setup import Permit
from pitasks.records.states import Reason
from pitasks.records.text import one_line, some_of
from pitasks.workers.driver import Driver
from pitasks.workers.run_context import RunContext, stage
from pitasks.workers.stages.side_process import Exit, log_aside, run_aside
from pitasks.workspaces.project_file import NAME
from pitasks.workspaces.setup import laying, python, variables
from pitasks.workspaces.setup.plan import Installation, Setup, Step
from pitasks.workspaces.setup.stamps import Stamps, inputs_of_command
from pitasks.workspaces.setup.variables import Variables

_LABEL = "set-up"
_NOT_FOUND = 127
_TELLS_THE_CAUSE = re.compile(r"(?i)^\W*(?:npm )?(?:error|err_|fatal)(?! code\b)|\N{MULTIPLICATION SIGN}")
_MORE_CACHES = (b"XDG_CACHE_HOME", b"POETRY_CACHE_DIR")


@stage(when=lambda run: run.spec.setup)
async def set_up(run: RunContext) -> AsyncIterator[None]:
    work = _SetUp(run, read_spec(run.spec.setup, Setup))
    await work.make_all()
    if run.stopped:
        run.notes.append("it ended during its set-up, before the command began")
    yield


class _SetUp:
    def __init__(self, run: RunContext, setup: Setup) -> None:
        self._run, self._setup, self._root = run, setup, run.copy.path
        self._stamps = Stamps(self._root, run.copy.private)
        original = run.copy.record.snapshot.root
        self._plain = variables.for_copy(
            run.environment, setup, original, self._root, is_beside=run.is_on_launchers_machine
        )
        self._on_path = [one for one in setup.installations if one.is_on_path and self._may_be_on_path(one)]

    def _may_be_on_path(self, installation: Installation) -> bool:
        """A sandboxed subagent's program has more than its tools, so it gets no new folder that those can write."""
        path = self._run.environment.get(b"PATH", b"")
        return not (self._run.sandbox and self._run.spec.agent) or installation.original in path

    async def make_all(self) -> None:
        run, made = self._run, {}
        for installation in self._setup.installations:
            if not installation.recipes:
                continue
            if (caveats := self._stamps.caveats(installation)) is None:
                caveats = await self._install(installation)
            if caveats is not None:
                made[installation.folder] = caveats
                run.notes += caveats
            elif installation in self._on_path:
                self._on_path.remove(installation)
        self._activate()
        if (step := self._setup.projects_step) and not run.stopped and await self._run_projects_command(step):
            for installation in self._setup.installations:  # What that has installed is meant to be there.
                if installation.folder in made:
                    self._stamps.record(installation, made[installation.folder])

    async def _install(self, installation: Installation) -> list[str] | None:
        """Returns how it differs from the launcher's, or None if it was not made."""
        self._stamps.forget(installation)
        permit = self._setup.permit(installation.step)
        problem = f"it was not allowed: {permit.refusal}"
        for recipe in () if permit.refusal else installation.recipes:
            await asyncio.to_thread(laying.clear, self._root, installation)
            if self._run.stopped:
                return None
            with laying.files_laid(self._root, installation) as left_out:
                ended = await self._follow(recipe, installation, permit)
            if ended is None:
                return None
            is_begun = (self._root / installation.marker).exists()  # Another version of a tool may make something else.
            if ended.status == 0 and is_begun:
                caveats = _caveats(installation, self._root, left_out)
                self._stamps.record(installation, caveats)
                return caveats
            if ended.status != _NOT_FOUND or recipe == installation.recipes[0]:
                cause = _cause(ended) if ended.status else f"it made no {installation.marker}"
                problem = f"its set-up failed: {cause}"
            if is_begun:
                break
        await asyncio.to_thread(laying.clear, self._root, installation)
        self._run.notes.append(note := f"it ran with no {installation.folder}, as {one_line(problem, 300)}")
        log_aside(self._run, _LABEL, note.replace("ran", "runs", 1))
        return None

    async def _follow(self, recipe: str, installation: Installation, permit: Permit) -> Exit | None:
        run, environment = self._run, self._plain
        if not (run.spec.env_file and run.is_on_launchers_machine) and not run.sandbox:
            environment = variables.registry_settings() | environment
        environment = variables.with_projects(environment, self._setup.env)
        environment = variables.for_installer(environment, installation, self._root)
        return await self._start(recipe, self._root / installation.project, environment, permit)

    async def _run_projects_command(self, step: Step) -> bool:
        """Returns whether it had to."""
        run = self._run
        inputs = await asyncio.to_thread(inputs_of_command, self._root, self._setup.settings)
        if self._stamps.has_run(inputs):
            return False
        if refusal := (permit := self._setup.permit(step)).refusal:
            raise PitasksError(f"the setup in {NAME} was not allowed: {refusal}")
        self._stamps.forget()
        if (ended := await self._start(step.line, self._root, run.environment, permit)) is None:
            return False
        if ended.status:
            run.driver = _NeverStarted(run, ended)
            raise PitasksError(f"the setup in {NAME} failed: {_cause(ended)}")
        self._stamps.record_run(inputs)
        return True

    async def _start(self, line: str, cwd: Path, environment: Variables, permit: Permit) -> Exit | None:
        with self._limits(permit) as (sandbox, own):
            return await run_aside(self._run, _LABEL, line, bytes(cwd), environment | own, sandbox)

    @contextmanager
    def _limits(self, permit: Permit) -> Iterator[tuple[Sandbox | None, Variables]]:
        """The task's sandbox, with what an installer can't do without: the copy, and a cache to write to."""
        if not (sandbox := self._run.sandbox):
            yield None, {}
            return
        network = all(one.network for one in self._run.spec.sandboxes[permit.sandbox == "lifted" :])
        own = {} if network else variables.OFFLINE
        if permit.sandbox == "kept" or sandbox.writable == ("/",):
            yield sandbox, own
            return
        folder = Path(tempfile.mkdtemp(prefix="pitasks-")).resolve()
        own = own | scratch.caches_in(folder) | dict.fromkeys([*_MORE_CACHES, b"TMPDIR"], bytes(folder))
        own[b"npm_config_store_dir"] = bytes(folder / "pnpm")
        try:
            yield replace(sandbox, network=network, writable=(*sandbox.writable, str(self._root), str(folder))), own
        finally:
            threading.Thread(target=remove_path, args=[folder]).start()

    def _activate(self) -> None:
        run, setup = self._run, self._setup
        run.environment = variables.with_projects(
            variables.activated(self._plain, self._on_path, self._root), setup.env
        )
        if run.spec.argv and (program := variables.moved(run.spec.argv[0], setup.installations, self._root)):
            run.spec = replace(run.spec, argv=[program, *run.spec.argv[1:]])
        if (shell := run.inherited.shell) and (shell.argv or shell.prelude) and self._on_path:
            # A login shell's profile may put other folders in front.
            first = ":".join(str(self._root / one.programs) for one in reversed(self._on_path))
            prelude = "\n".join(filter(None, [shell.prelude, f'export PATH={shlex.quote(first)}:"$PATH"']))
            run.inherited = run.inherited._replace(shell=replace(shell, prelude=prelude))


def _caveats(installation: Installation, root: Path, left_out: list[str]) -> list[str]:
    folder, wanted = installation.folder, installation.interpreter
    caveats = [f"its {folder} lacks {some_of(left_out, 3)}, which its machine doesn't have"] * bool(left_out)
    if wanted and (own := python.interpreter_of(root / folder)) != wanted:
        caveats.append(f"its {folder} has {own}, as its machine has no {wanted}")
    return caveats


def _cause(ended: Exit) -> str:
    lines = [line for line in ended.last_lines if line.strip()]
    first = next((at for at, line in enumerate(lines) if _TELLS_THE_CAUSE.search(line)), len(lines) - 1)
    telling = " ".join([*lines[first : first + 1], *takewhile(lambda line: line[0].isspace(), lines[first + 1 :])])
    status = f"exit {ended.status}" if ended.status > 0 else f"signal {-ended.status}"
    return f"{one_line(telling, 200)} ({status})" if telling else status


class _NeverStarted(Driver):
    """The result shows why."""

    def __init__(self, run: RunContext, ended: Exit) -> None:
        super().__init__(run.child, run.log)
        self._output = "".join(f"{line[:200]}\n" for line in ended.last_lines)

    def conclude(self, reason: Reason, ending: Ending) -> Reason:
        ending.output = self._output
        return reason
