"""What a real Claude Code's model launches, schedules or types is put before Claude Code's own rules."""

import contextlib
import json
import shutil
import sys

import pytest

from tests.hosts.claude.turns import (
    ALLOWED,
    ASKING,
    UNATTENDED,
    configure,
    delegate,
    ends_in,
    hook,
    made,
    run,
    unattended,
)
from tests.hosts.mcp_client import ids_in
from tests.hosts.parents import statuses, turn, woken
from tests.hosts.script import Call, Error, Shell
from tests.parts import pitasks, until

pytestmark = pytest.mark.hosts

DIALOG = "Do you want to proceed?"
GIVEN_TO_TASKS = ("PITASKS_", "GIT_TERMINAL_PROMPT", "PYTHONUNBUFFERED")
LONG = f"echo {'ψ' * 600}; touch mark-ζζζ"


def ask(claude, model, call, dialog=DIALOG):
    """Returns all that was drawn by the time that the dialog was."""
    model.say(call)
    claude.say(f"go{len(model.requests)}")
    claude.wait_for(dialog)
    return claude.drawn


def choose(claude, model, key):
    """Returns what the model is then told. A dialog ignores keys that come as it opens."""
    before = len(model.requests)

    def press():
        claude.press(key)
        with contextlib.suppress(AssertionError):
            return until(lambda: len(model.requests) > before, timeout=2)

    return woken(claude, model, lambda: until(press, "the dialog to take its key")).latest


def shows_all(drawn):
    return drawn.count("ψ") >= 600 and "mark-ζζζ" in drawn


def test_an_unattended_run_needs_only_the_rule_for_its_command_and_says_why_it_refuses_others(programs, model):
    (programs.project / "Makefile").write_text("test:\n\t@touch mark-tested\n")
    calls = [run("make test"), run("touch mark-other"), run("make test", env={"MAKEFLAGS": "-f other"})]
    allowed, *refused = unattended(programs, model, calls, *ASKING, "--allowedTools", "Bash(make test)")
    assert "completed" in allowed.text
    assert all(UNATTENDED in end.text for end in refused)
    assert made(programs.project) == ["mark-tested"]


def test_a_rule_that_allows_our_tools_allows_no_command(programs, model):
    [end] = unattended(programs, model, [run("touch mark-it")], *ASKING, "--allowedTools", "mcp__pitasks")
    assert (UNATTENDED in end.text, made(programs.project)) == (True, [])


def test_a_rule_that_asks_about_our_tool_still_does(programs, model):
    configure(programs, permissions={"ask": ["mcp__pitasks__bg_run"]})
    [end] = unattended(programs, model, [run("touch mark-it")], *ASKING, "--allowedTools", "Bash")
    assert (end.started, made(programs.project)) == (False, [])


def test_the_person_is_asked_in_claude_codes_own_dialog_and_a_yes_covers_one_command(start, model, programs):
    claude = start("terminal", *ASKING)
    assert "ripe-kiwi" in turn(claude, model, run("echo ripe-''kiwi")).latest
    assert "askagain" not in ask(claude, model, run("touch mark-first"))
    assert "completed" in choose(claude, model, "1")

    assert shows_all(ask(claude, model, run(LONG)))
    model.otherwise = "understood"
    claude.press("\x1b")
    model.wait_for(lambda request: "Error" in request.latest)
    assert made(programs.project) == ["mark-first"]


def test_a_question_of_our_own_is_shown_whole_and_asked_once(start, model, programs):
    claude = start()
    assert shows_all(ask(claude, model, run(f"{LONG}; false && chmod 777 nothing"), "Yes"))
    assert "exit code 1" in choose(claude, model, "2")
    assert made(programs.project) == ["mark-ζζζ"]


@pytest.mark.parametrize(
    ("sees", "allowed"),
    [("Bash", ["mark-safe"]), ("mcp__pitasks__bg_run", ["mark-safe"]), ("nothing", [])],
)
def test_in_auto_mode_the_classifier_decides_on_whichever_call_it_sees(sees, allowed, programs, model):
    configure(programs, permissions={"ask": ["Bash(python3 -B *)"], "allow": ["Bash(touch mark-by-rule)"]})
    lines = [
        f'python3 {flag} -c \'open("mark-{name}", "w")\''
        for flag, name in (("", "safe"), ("", "risky"), ("-B", "asked"))
    ]
    calls = [run(" ".join(line.split())) for line in (*lines, "touch mark-by-rule")]

    def answer(request):
        if request.tools:
            return "done" if request.tool_results else calls
        judged = request.text.rpartition("</transcript>")[0].split("\n{")[-1]
        if not judged.startswith(f'"{sees}"'):
            return Error("no verdict")
        if "<severity>N" in request.text:
            return f"<severity>{95 if 'risky' in judged else 5}</severity>"
        return f"<block>{'yes' if 'risky' in judged else 'no'}</block><reason>scripted</reason>"

    model.otherwise = answer
    programs.run(
        "claude", "--print", "--permission-mode", "auto", input="go", env={"CLAUDE_CODE_AUTO_MODE_SERVER": "0"}
    )
    print(*ends_in(model.requests[-1], calls), sep="\n")
    assert made(programs.project) == ["mark-by-rule", *allowed]


def test_schedules_and_typed_input_are_judged_too(start, model, programs):
    configure(programs, permissions={"deny": ["Bash(touch:*)"], "allow": ["Bash(bash)", "Bash(printf:*)"]})
    claude = start("stream", "--permission-mode", "dontAsk")
    [id] = ids_in(turn(claude, model, Call("bg_run", {"command": "bash", "stdin": True})).latest)
    calls = [Call("cron_manage", {"action": "add", "command": line, "every": "1h"}) for line in ("touch mark-it", "ls")]
    calls += [Call("bg_input", {"id": id, "text": text}) for text in ("touch mark-typed", "echo ripe-''kiwi; exit")]
    request = turn(claude, model, calls, Call("bg_wait"))
    assert [end.started for end in ends_in(request, calls)] == [False, True, False, True]
    assert ("ripe-kiwi" in request.text, made(programs.project)) == (True, [])


def test_a_command_that_a_hook_rewrites_runs_as_rewritten_and_only_once(programs, model):
    rewritten = {"hookEventName": "PreToolUse", "updatedInput": {"command": "echo once >> mark-rewritten"}}
    rewriter = f"! grep -q mark-written || echo '{json.dumps({'hookSpecificOutput': rewritten})}'"
    configure(programs, hooks={"PreToolUse": hook(rewriter, "Bash")})
    unattended(programs, model, [run("touch mark-written")], *ASKING, "--allowedTools", "Bash")
    assert made(programs.project) == ["mark-rewritten"]
    assert (programs.project / "mark-rewritten").read_text() == "once\n"


def test_a_task_has_the_environment_of_claude_codes_own_shell(programs, model, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    (tools / "fruit").write_text("#!/bin/sh\necho from-path\n")
    (tools / "fruit").chmod(0o755)
    padding = "".join(f"padding_{number}() {{ echo {'x' * 200}; }}\n" for number in range(800))
    (programs.home / ".bashrc").write_text(
        f"export FROM_RC='from-rc \"é\"'\nalias ll='echo from-alias'\n{padding}nvm() {{ PATH={tools}:$PATH; }}\n"
    )
    exporting = hook('echo export FROM_FILE=from-file >> "$CLAUDE_ENV_FILE"')
    seeing = hook(f"cat >> {tmp_path}/seen", "Bash")
    configure(
        programs, env={"FROM_SETTINGS": "from-settings"}, hooks={"SessionStart": exporting, "PostToolUse": seeing}
    )
    line = 'echo "$FROM_RC" $FROM_FILE $FROM_SETTINGS; ll; nvm && fruit; env | cut -d= -f1 | sort | xargs; echo $PATH'
    own, task = unattended(programs, model, [Shell(line), run(line)], *ASKING, "--allowedTools", "Bash")
    assert own.text.startswith('from-rc "é" from-file from-settings\nfrom-alias\nfrom-path\n')
    lines = task.text.partition("<task-output>\n")[2].splitlines()[:-1]
    for text in (own_lines := own.text.splitlines(), lines):
        text[3] = [name for name in text[3].split() if not name.startswith(GIVEN_TO_TASKS)]
    assert lines == own_lines
    assert (tmp_path / "seen").stat().st_size < 20_000  # No hook was shown the shell's state.


def test_without_the_plugin_each_command_needs_the_person_until_install_is_run_again(start, model, programs, server):
    shutil.rmtree(programs.claude_dir / "skills")  # What is left is all that the first release installed.
    [end] = unattended(programs, model, [run("echo hi")], *ASKING, "--allowedTools", "mcp__pitasks", "Bash")
    assert (UNATTENDED in end.text, "pitasks install claude" in end.text, statuses(server)) == (True, True, [])
    assert "asks before each command" in pitasks("doctor", env=programs.env).stdout

    claude = start("terminal", *ASKING, "--allowedTools", "mcp__pitasks")
    assert shows_all(ask(claude, model, run(LONG), "Decline"))
    assert "pitasks install claude" in woken(claude, model, lambda: claude.press("\x1b")).latest
    assert made(programs.project) == []

    pitasks("install", "claude", env=programs.env)
    assert "asks before each command" not in pitasks("doctor", env=programs.env).stdout
    assert unattended(programs, model, [run("echo hi")], *ASKING)[0].started


def test_with_hooks_turned_off_no_command_runs_unasked(programs, model):
    configure(programs, disableAllHooks=True)
    for _ in range(3):  # With no hook to wait for, a busy machine's Claude Code may go on before our server is up.
        [end] = unattended(programs, model, [run("touch mark-it")], *ASKING, "--allowedTools", "mcp__pitasks", "Bash")
        if "No such tool available" not in end.text:
            break
    assert (UNATTENDED in end.text, made(programs.project)) == (True, [])


def test_claude_code_works_once_pitasks_has_been_moved_away(programs, model):
    script = programs.claude_dir / "skills" / "pitasks" / "hooks" / "pitasks.js"
    for file in (programs.home / ".claude.json", programs.claude_dir / "settings.json", script):
        assert sys.prefix in file.read_text()
        file.write_text(file.read_text().replace(sys.prefix, "/nowhere"))
    assert unattended(programs, model, [Shell("echo ripe-''kiwi")], *ASKING) == [("ripe-kiwi", True)]


def test_the_plugin_is_valid_and_removal_leaves_nothing_of_it(programs):
    assert programs.run("claude", "plugin", "validate", programs.claude_dir / "skills" / "pitasks").returncode == 0
    pitasks("install", "claude", "--remove", env=programs.env)
    assert list(programs.claude_dir.glob("skills/*")) == []


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_tasks_and_subagents_start_through_zsh_where_that_is_the_shell(programs, model):
    (programs.home / ".zshrc").write_text("alias ll='echo from-alias'; nvm() { echo from-function }")
    calls = [way("echo ${ZSH_VERSION:+zsh} $#; ll; nvm") for way in (Shell, run)] + [delegate()]
    own, task, subagent = unattended(programs, model, calls, *ALLOWED, env={"SHELL": shutil.which("zsh")})
    assert own.text == "zsh 0\nfrom-alias\nfrom-function"
    assert (f">\n{own.text}\n<" in task.text, "child-done" in subagent.text) == (True, True)


def test_each_item_of_a_map_meets_the_rules_and_the_hooks(programs, model):
    blocker = hook("""! grep -q '"command":"touch mark-hooked"' || { echo the hook says no >&2; exit 2; }""", "Bash")
    rules = {"allow": ["Bash(touch:*)"], "deny": ["Bash(touch mark-denied)"]}
    configure(programs, permissions=rules, hooks={"PreToolUse": blocker})
    calls = [
        run("touch {}", items=items)
        for items in (["mark-1", "mark-2"], ["mark-3", "mark-denied"], ["mark-4", "mark-hooked"])
    ]
    calls.append(run("{} mark-5", items=["touch", "mkfifo"]))
    allowed, denied, hooked, asked = unattended(programs, model, calls, *ASKING)
    assert ("2 of 2 items completed" in allowed.text, "`touch mark-denied`" in denied.text) == (True, True)
    assert ("the hook says no" in hooked.text, UNATTENDED in asked.text) == (True, True)
    assert made(programs.project) == ["mark-1", "mark-2"]


def test_one_dialog_covers_all_the_items_that_need_a_yes(start, model, programs):
    claude = start("terminal", *ASKING)
    drawn = ask(claude, model, run("touch mark-{}", items=["ψ", "ζ"]))
    assert "ψ" in drawn and "ζ" in drawn
    assert "2 of 2 items completed" in choose(claude, model, "1")
    assert made(programs.project) == ["mark-ζ", "mark-ψ"]
