"""Rewrites the command and tool references from the code: python docs/generate.py

Each page keeps what is written above its marker.
"""

import inspect
from pathlib import Path

import click

from pitasks.cli.main import SECTIONS, root
from pitasks.hosts.tools.table import TOOLS
from pitasks.workers.command_line import command as worker

MARKER = "<!-- The rest of this page is written by `python docs/generate.py`. To change it, change the code. -->\n"
REFERENCE = Path(__file__).parent / "reference"


def table(heads, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]]) if rows else ""


def command_reference():
    top = click.Context(root, info_name="pitasks")
    common = {"--json", *(name for option in root.params for name in option.opts)}
    yield "## Commands"
    groups = [(title, ", ".join(f"[`{verb}`](#{verb})" for verb in verbs)) for title, verbs in SECTIONS.items()]
    yield table(("for", "commands"), [*groups, ("Serving tasks", "[`pitasks-worker`](#pitasks-worker)")])
    for verb in root.list_commands(top):
        yield from describe_command(click.Context(root.get_command(top, verb), top, verb), common)
    yield from describe_command(click.Context(worker, info_name="pitasks-worker"), set())


def describe_command(context, common):
    """`common` holds the options that the page explains once, at its top."""
    command = context.command
    yield f"### `{context.command_path.removeprefix('pitasks ')}`"
    arguments = [piece for one in command.params for piece in one.get_usage_pieces(context)]
    has_json = any("--json" in one.opts for one in command.params)
    yield f"`{' '.join([context.command_path, '[OPTIONS]', *['[--json]'] * has_json, *arguments])}`"
    yield inspect.cleandoc(command.help).replace("\b\n", "")
    options = [one for one in command.params if isinstance(one, click.Option) and common.isdisjoint(one.opts)]
    records = filter(None, (option.get_help_record(context) for option in options))
    yield table(("option", "meaning"), [(f"`{flags}`", meaning) for flags, meaning in records])
    examples = inspect.cleandoc(context.get_help().partition("Example:")[2])
    yield f"```sh\n{examples}\n```"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from describe_command(click.Context(command.get_command(context, name), context, name), common)


def tool_reference():
    for tool in TOOLS:
        yield f"## `{tool.name}`"
        yield f"> {tool.description}"
        yield "One-shot runs and subagents don't have it." * tool.lasting
        required = tool.schema.get("required", [])
        rows = [
            (f"`{name}`" + " (required)" * (name in required), type_of(schema), schema.get("description", ""))
            for name, schema in tool.schema.get("properties", {}).items()
        ]
        yield table(("argument", "type", "what the model is told"), rows)


def type_of(schema):
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    if "properties" in schema:
        return f"`{{{', '.join(schema['properties'])}}}`"
    return schema["type"]


PAGES = {REFERENCE / "commands.md": command_reference, REFERENCE / "tools.md": tool_reference}


def refreshed(page):
    written, marker, _ = page.read_text().partition(MARKER)
    assert marker, f"{page} has lost its marker: {MARKER}"
    return written + MARKER + "".join(f"\n{block}\n" for block in PAGES[page]() if block)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page))
