from typing import Any

import click

from pitasks.cli.attached import options_to_stay
from pitasks.cli.common import Verb
from pitasks.cli.joining import join_session
from pitasks.cli.launching import launch, launch_options, wait_option
from pitasks.tasks.options import FOR_COMMANDS


class RunVerb(Verb):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Without `--`, options may follow a quoted line. After a bare word they could be that program's own."""
        has_separator = "--" in args
        rest = super().parse_args(ctx, list(args))
        program, *arguments = ctx.params["words"] or [""]
        ours = {name for option in self.get_params(ctx) for name in option.opts if name.startswith("--")}
        doubtful = [word for word in arguments if word.partition("=")[0] in ours]
        is_separated = has_separator and args.index("--") < len(args) - len(arguments)
        if is_separated or not doubtful or ctx.resilient_parsing:
            return rest
        if " " not in program:
            ctx.fail(f"is {doubtful[0].partition('=')[0]} for pitasks or for {program}? Put -- before the command")
        ctx.allow_interspersed_args = True
        return super().parse_args(ctx, args)


@click.command(
    "run",
    cls=RunVerb,
    context_settings={"allow_interspersed_args": False},
    example="pitasks run -- 'make test 2>&1 | tail -50'\n"
    "pitasks run --wait --timeout 10m -- pytest -q\n"
    "pitasks run --wait --persistent --ready 'Serving' -- python3 -m http.server",
)
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
@wait_option
@launch_options(FOR_COMMANDS)
def command(words: tuple[str, ...], wait: bool, json: bool, **options: Any) -> None:
    """Launch a shell command, and print its id.

    One argument is a line for bash. Several are an exact argv.
    """
    session, work = join_session(), words[0] if len(words) == 1 else words
    options |= options_to_stay(options, json=json) if wait else {}
    launch(lambda: session.run(work, **options), options, wait=wait, json=json)
