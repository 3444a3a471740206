"""What every verb has in common."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from pitasks.cli.main import VERBS, root
from pitasks.records.version import VERSION
from tests.cli.commands import ok, one_line_error
from tests.parts import Server, pitasks

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "commands.md"
PRINT_NO_DATA = {
    "attach",
    "forward",
    "machine",
    "machine remove",
    "input",
    "down",
    "dash",
    "mcp",
    "cron",
    "worktree",
    "sessions close",
    "relay resend",
    "relay dismiss",
}
LISTINGS = ["agents", "ps", "wait", "inbox", "peers", "cron list", "worktree list", "sessions", "workers", "relay"]


def walk(context):
    yield context
    group = context.command
    for name in group.list_commands(context) if isinstance(group, click.Group) else ():
        yield from walk(click.Context(group.get_command(context, name), context, name))


def parse(words):
    """Down to the last verb, running nothing. Returns that verb's path."""
    context = root.make_context("pitasks", list(words))
    while isinstance(context.command, click.Group) and (rest := context._protected_args + context.args):
        name, command, rest = context.command.resolve_command(context, rest)
        context = command.make_context(name, rest, parent=context)
    return context.command_path


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def contexts():
    return list(walk(click.Context(root, info_name="pitasks")))


def test_every_verb_explains_itself_and_its_options_and_takes_the_settings(contexts):
    for context in contexts:
        options = {one.opts[0]: one for one in context.command.params if isinstance(one, click.Option)}
        assert context.command.help, context.command_path
        assert [name for name, option in options.items() if not option.help] == [], context.command_path
        assert {"--url", "--session"} <= options.keys(), context.command_path
        prints_data = context.parent and context.command_path.removeprefix("pitasks ") not in PRINT_NO_DATA
        assert "--json" in options or not prints_data, context.command_path


def test_every_help_ends_with_examples_that_parse(contexts):
    for context in contexts:
        examples = context.get_help().partition("\nExample:\n")[2].splitlines()
        words = [shlex.split(re.split(r" [<>] | \| less", line[line.index("pitasks ") :])[0]) for line in examples]
        assert any(path.startswith(context.command_path) for path in [parse(one[1:]) for one in words]), examples


def test_the_manual_names_every_verb_and_its_examples_parse():
    text = MANUAL.read_text()
    assert [verb for verb in VERBS if f"`{verb}" not in text] == []
    examples = re.findall(r"^\$ pitasks (.*)", text, re.MULTILINE)
    assert examples
    for line in examples:
        parse(shlex.split(line, comments=True))


def test_help_lists_every_verb_and_imports_none():
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    program += "from pitasks.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True, check=True)
    assert all(f"\n  {verb} " in done.stdout for verb in VERBS)
    modules = set(done.stderr.split())
    assert {name for name in modules if name.startswith("pitasks.cli.")} == {"pitasks.cli.main", "pitasks.cli.common"}
    assert "msgspec" not in modules
    assert ok("--version") == f"pitasks {VERSION}\n"


def test_run_wait_imports_no_heavy_library(worker):
    done = pitasks("run", "--wait", "--", "true", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"redis", "rq", "rich", "asyncio", "psutil", "yaml", "re2", "subprocess", "logging"}


@pytest.mark.parametrize("verb", VERBS)
def test_an_unknown_option_gets_one_line_and_starts_nothing(home, verb):
    assert f"`pitasks {verb} --help`" in one_line_error(pitasks(verb, "--no-such-option"), 2)
    assert list(home.iterdir()) == []


def test_every_listing_prints_one_json_value(server):
    for verb in LISTINGS:
        assert isinstance(json.loads(ok(*verb.split(), "--json")), list | dict), verb


def test_a_refused_password_gets_one_line_with_the_url_before_or_after_the_verb():
    others = ["agent worker hi", "send someone hi", "cron add --every 1h -- true", "cron rm c1", "apply b1", "kill all"]
    with Server(password="right") as server:
        url = ["--url", server.url.replace("right", "hunter2")]
        for number, verb in enumerate([one for one in LISTINGS if one not in ("agents", "worktree list")] + others):
            first, *rest = verb.split()
            line = one_line_error(pitasks(*([*url, first] if number % 2 else [first, *url]), *rest), 125)
            assert ("refused the user name or password" in line, "hunter2" in line) == (True, False), verb


def complete(line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_PITASKS_COMPLETE": "bash_complete"}
    done = pitasks(env={**os.environ, **words})
    assert (done.returncode, done.stderr) == (0, "")
    return [item.partition(",")[2] for item in done.stdout.split()]


def test_tab_completes_verbs_options_and_task_ids(joined):
    first, second = joined.run("true"), joined.run("true")
    assert complete("pitasks w") == ["wait", "worktree", "workers"]
    assert complete("pitasks run --wa") == ["--wait", "--wake", "--watch"]
    assert complete("pitasks logs ") == complete("pitasks run --after b") == [second.id, first.id]
    assert complete(f"pitasks kill {first.id[:10]}") == [first.id]
    assert complete("pitasks --session other show ") == []


def test_tab_starts_no_broker(home):
    assert complete("pitasks show ") == []
    assert not (home / "broker").exists()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_completion_script(shell):
    assert f"{shell}_complete" in ok(env={**os.environ, "_PITASKS_COMPLETE": f"{shell}_source"})
