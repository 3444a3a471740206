"""The `pitasks` command. Verb X is the click command `command` in X.py, imported only when it is used."""

import gc
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from pitasks.cli.common import BAD_USAGE, BROKEN_PIPE, FAILED, INTERRUPTED, VerbGroup
from pitasks.records.errors import BadInput, PitasksError, UnknownTask
from pitasks.records.version import VERSION

SECTIONS = {
    "Launch": {
        "run": "Launch a shell command, and print its id.",
        "map": "Launch a command for each of many items, as one task.",
        "rerun": "Launch a task again, or only what failed.",
        "agent": "Launch a subagent, and print its id.",
        "agents": "List the agent definitions, and files that did not load.",
    },
    "Look": {
        "ps": "List tasks.",
        "show": "Show one task, with its result so far.",
        "logs": "Print or follow a task's output.",
    },
    "Collect and control": {
        "wait": "Wait for tasks, and print their results.",
        "inbox": "Print and acknowledge the messages that are waiting.",
        "kill": "Stop tasks, with every process that they started.",
        "input": "Write to a task's stdin, or steer a subagent.",
        "attach": "Use a task's live terminal.",
        "forward": "Bring a task's server to a port here.",
    },
    "Peers, schedules and workspaces": {
        "peers": "List the other open sessions.",
        "send": "Send mail to another session.",
        "cron": "Add, list and remove schedules.",
        "trust": "Accept this project's schedules and command agents.",
        "apply": "Apply what a task changed in its workspace.",
        "get": "Fetch the files that a task kept with --output.",
        "worktree": "List and remove workspaces.",
    },
    "Administration": {
        "sessions": "List and close sessions.",
        "machine": "Add, list and remove other machines, over ssh.",
        "workers": "List workers and queues, or drain a worker.",
        "relay": "Show, resend and dismiss undelivered messages.",
        "dash": "Serve the live dashboard.",
        "doctor": "Check the set-up, and say how to fix it.",
        "down": "Stop the private broker and worker.",
    },
    "Agent hosts": {
        "install": "Set pitasks up in pi, Claude Code or Codex.",
        "mcp": "Serve the tools to an MCP client.",
        "guard": "Say whether a model may launch a command.",
    },
}
VERBS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


class Root(VerbGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"pitasks.cli.{cmd_name}").command if cmd_name in VERBS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in VERBS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            guess = "".join(f" (did you mean `{name}`?)" for name in get_close_matches(args[0], VERBS, n=1))
            ctx.fail(f"there is no command {args[0][:40]!r}{guess}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, VERBS))
        for title, verbs in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in verbs.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        verbs = [CompletionItem(name, help=summary) for name, summary in VERBS.items() if name.startswith(incomplete)]
        return verbs + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        # Left to click, this would exit 1, which `run --wait` keeps for the task's own failure.
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            ctx.exit(BROKEN_PIPE)


@click.group(
    "pitasks",
    cls=Root,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    example="pitasks run -- 'make test'\npitasks wait",
)
@click.version_option(VERSION, message="%(prog)s %(version)s")
def root() -> None:
    """Launch shell commands and subagents as tasks, and get each result once."""


def main() -> NoReturn:
    gc.set_threshold(30_000)  # Imports make many objects and no garbage.
    for number, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        if getattr(sys, name) is None:  # It is closed, and the broker's socket would take its number.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        elif mode == "w":  # With PYTHONUNBUFFERED, Python drops the rest of a write that a signal cuts short.
            setattr(sys, name, open(number, mode, 1, getattr(sys, name).encoding, "replace", closefd=False))  # noqa: SIM115
    code = _run()
    try:
        sys.stdout.flush()
    except OSError:  # Output that can't be written is dropped, or Python would complain of it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()  # Spares the collections at exit, which take a sixth of a quick command's time.
    sys.exit(code)


def _run() -> int:
    try:
        colour = False if os.environ.get("NO_COLOR") else None
        return root.main(prog_name="pitasks", standalone_mode=False, color=colour) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_USAGE
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "pitasks"
        return _report(f"{error.format_message().rstrip('.')}; see `{path} --help`", BAD_USAGE)
    except click.ClickException as error:
        return _report(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except PitasksError as error:
        return _report(str(error), BAD_USAGE if isinstance(error, BadInput | UnknownTask) else FAILED)
    except Exception as error:
        if os.environ.get("PITASKS_DEBUG"):
            raise
        if isinstance(error, OSError) and error.strerror:
            return _report(f"{error.filename}: {error.strerror}" if error.filename else error.strerror, FAILED)
        return _report(f"{type(error).__name__}: {error}; PITASKS_DEBUG=1 shows where", FAILED)


def _report(message: str, code: int) -> int:
    from pitasks.cli.printing import note  # It would add msgspec to `--help`.

    note(message)
    return code
