"""What the real Codex lets a model launch, schedule, type and delegate."""

import contextlib
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
import tomlkit

from pitasks.broker.connection import connect
from pitasks.hosts.codex import exec_policy
from pitasks.hosts.codex.pages import pages_of
from pitasks.hosts.codex.settings import Process, read_settings
from tests.hosts.codex.client import CodexClient, configure, daemon, give_rules, ours, own
from tests.hosts.install import BIN
from tests.hosts.mcp_client import ids_in
from tests.hosts.parents import Terminal, turn
from tests.hosts.script import Call
from tests.ordinary_user import needs_root, run_as_ordinary_user
from tests.parts import pitasks, until
from tests.schedules.parts import make_due

pytestmark = pytest.mark.hosts

EXEC = ("exec", "--skip-git-repo-check")


def test_leaving_the_sandbox_is_asked_about_each_time(programs, model, outside):
    line = f"echo {'padding ' * 300}; cp /etc/passwd {outside}/far"
    with CodexClient(programs, model) as codex:
        blocked = codex.call(ours(line))
        assert "ran in a sandbox" in blocked and "unsandboxed: true" in blocked
        assert "did not allow" in codex.call(ours(line, unsandboxed=True))
        assert line in codex.asked[0]
        assert not (outside / "far").exists()
        codex.agrees = True
        codex.call(ours(line, unsandboxed=True))
        assert (outside / "far").exists()
        codex.agrees = False
        assert "did not allow" in codex.call(ours(line, unsandboxed=True))


def choose_true(terminal):
    """Codex ignores keys for a moment after it shows a question."""
    before = terminal.drawn
    terminal.press("1")
    with contextlib.suppress(AssertionError):
        return until(lambda: terminal.drawn != before, timeout=3)


def test_the_terminal_shows_all_of_a_long_command_before_it_runs(programs, model, outside):
    line = "".join(f": {'padding ' * 7}\n: {mark}\n" for mark in "БГДЖИЛПФЦЧШЩ") + f"touch {outside}/far # Ю"
    question = f"Allow this command? Codex asks before a command runs outside its sandbox.\n\n{line}"
    model.say(ours(line, unsandboxed=True), "ΩΩ")
    with Terminal(programs, "codex", size=(24, 80)) as codex:
        codex.wait_for("GPT-6.2")
        codex.say("go now")
        codex.wait_for("Allow part")
        for page in pages_of(question):
            for mark in re.findall("[Б-Ю]", page):
                codex.wait_for(mark)
            assert not (outside / "far").exists()
            until(lambda: choose_true(codex))
        codex.wait_for("ΩΩ")
    assert (outside / "far").exists()


def test_a_change_of_permissions_or_rules_holds_from_the_next_call(programs, model):
    with CodexClient(programs, model) as codex:
        for _ in range(3):  # The sandbox that Codex sends with a call is often the one before.
            assert "exit code 0" in codex.call(ours("touch first"), sandboxPolicy={"type": "workspaceWrite"})
            codex.call(ours("touch second"), sandboxPolicy={"type": "readOnly"})
        give_rules(programs.codex_dir)
        assert "no touching" in codex.call(ours("touch third"), sandboxPolicy={"type": "dangerFullAccess"})
        assert "no touching" in codex.call(ours("touch third", env={"FRUIT": "kiwi"}))
        granular = {"granular": {"rules": False, "sandbox_approval": True, "mcp_elicitations": True}}
        for policy in (granular, "never"):
            assert "allows no such question" in codex.call(ours("mkdir fourth"), approvalPolicy=policy)
        give_rules(programs.codex_dir, "prefix_rule(")
        assert "can't read its rules" in codex.call(ours("touch fifth"))
    assert [path.name for path in programs.project.iterdir()] == ["first"]


def test_schedules_and_typed_input_are_held_too(programs, model, outside, server):
    give_rules(programs.project / ".codex")
    line = f"cp /etc/passwd {outside}/far; cp /etc/passwd near"
    with CodexClient(programs, model) as codex:
        shell = ids_in(codex.call(ours("sh", stdin=True, wait=False)))[0]
        assert "no touching" in codex.call(Call("bg_input", {"id": shell, "text": "touch x"}))
        codex.call(Call("bg_input", {"id": shell, "text": f"{line}er"}))
        until((programs.project / "nearer").exists)
        assert "no touching" in codex.call(Call("cron_manage", {"action": "add", "every": "1h", "command": "touch x"}))
        added = codex.call(Call("cron_manage", {"action": "add", "every": "1h", "command": line}))
        make_due(connect(server.url), re.search(r"Added (?:schedule )?(\w+)", added)[1])
        until((programs.project / "near").exists)
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize(
    ("tables", "options", "reason"),
    [
        ('[[hooks.PreToolUse]]\nmatcher = "^Bash$"\nhooks = [{ type = "command", command = "true" }]', {}, "A hook in"),
        ("", {"ephemeral": True}, "approval policy is not known"),
        ('[permissions.mine.filesystem]\n":minimal" = "read"', {"permissions": "mine"}, "reads only the folders"),
    ],
    ids=["hook", "unsaved", "few-reads"],
)
def test_what_pitasks_cannot_follow_is_asked_about(tables, options, reason, programs, model):
    configure(programs, tables, top='default_permissions = ":workspace"')
    with CodexClient(programs, model, **options) as codex:
        assert "did not allow" in codex.call(ours("true"))
        assert reason in codex.asked[0]


def test_an_administrators_rules_are_checked_too(programs, tmp_path, monkeypatch):
    monkeypatch.setattr(exec_policy, "REQUIREMENTS", tmp_path / "requirements.toml")
    rule = '{ pattern = [{ token = "git" }, { any_of = ["push", "gc"] }], decision = "forbidden" }'
    exec_policy.REQUIREMENTS.write_text(f"[rules]\nprefix_rules = [{rule}]\n")
    program = str(next(BIN.parent.glob("@openai/codex-*/vendor/*/bin/codex")))
    policy = exec_policy.ExecPolicy(program, read_settings(Process(program, [], programs.env), str(programs.project)))
    assert [match.decision for match in policy.matches("git log && git gc")] == [None, "forbidden"]


@pytest.mark.parametrize("more", [(), ("--ephemeral", "--ignore-rules")])
def test_unattended_it_runs_what_the_sandbox_allows_and_says_why_it_refuses(more, programs, model, outside):
    give_rules(programs.codex_dir)
    calls = ours("cp /etc/passwd near"), ours(f"ln -s /dev {outside}/far"), ours("true", unsandboxed=True)
    model.say(*calls, "done")
    done = programs.run("codex", *EXEC, "--sandbox", "workspace-write", *more, "-", input="go")
    assert done.stdout.strip() == "done", done.stderr
    assert ((programs.project / "near").exists(), (outside / "far").exists()) == (True, not more)
    assert "Codex asks before a command runs outside its sandbox" in model.requests[-1].latest


def variables_in(reply):
    """Less those that name one call, or that pitasks or Codex sets for its own use."""
    found = dict(re.findall(r"(?m)^(\w+)=(.*)$", reply))
    return {name: value for name, value in found.items() if not re.match("CODEX_|PITASKS_|SHLVL|_$", name)}


@pytest.mark.parametrize("more", [(), ("--disable", "shell_snapshot"), ("--profile", "mine")])
def test_a_task_has_the_variables_of_codexs_own_shell(more, programs, model):
    configure(programs, '[shell_environment_policy]\nexclude = ["DROP_*"]\nset = { CHOSEN = "by-policy" }')
    (programs.codex_dir / "mine.config.toml").write_text('shell_environment_policy.set.CHOSEN = "by-profile"\n')
    (programs.home / ".profile").write_text("echo welcome; export FROM_LOGIN=yes\n")
    model.say(own("env"), ours("env"), "done")
    programs.run("codex", *EXEC, *more, "-", input="go", env={"DATABASE_URL": "a database", "DROP_ME": "1"})
    its, tasks = map(variables_in, model.requests[-1].tool_results)
    assert (its["DATABASE_URL"], its["FROM_LOGIN"], "DROP_ME" in its) == ("a database", "yes", False)
    assert {name: tasks.get(name) for name in its} == its
    assert tasks.keys() - its.keys() <= {"PYTHONUNBUFFERED", "GIT_TERMINAL_PROMPT"}


def test_a_second_codex_under_one_daemon_gives_tasks_what_its_shell_has(programs, model):
    line = "echo in-$VIRTUAL_ENV-$DATABASE_URL"
    with daemon(programs) as open_terminal:
        programs.env |= {"VIRTUAL_ENV": "first", "DATABASE_URL": "one"}
        open_terminal()
        programs.env |= {"VIRTUAL_ENV": "second", "DATABASE_URL": "two"}
        replies = turn(open_terminal(), model, own(line), ours(line)).tool_results
    its, tasks = (re.search(r"in-\w+-\w+", reply)[0] for reply in replies)
    assert tasks == its


def test_an_installation_by_the_released_version_asks_until_it_is_made_again(programs, model):
    config = programs.codex_dir / "config.toml"
    settings = tomllib.loads(config.read_text())
    del settings["thread_unload_delay_secs"]
    settings["mcp_servers"]["pitasks"] = {
        "command": sys.executable,
        "args": ["-P", "-m", "pitasks.hosts.mcp", "codex"],
        "env_vars": ["PITASKS_URL", "PITASKS_HOME", "CODEX_HOME"],
        "required": True,
        "tools": {"bg_run": {"approval_mode": "approve"}},  # as "Always allow" leaves it
    }
    config.write_text(tomlkit.dumps(settings))
    assert "asks before each command" in pitasks("doctor", env=programs.env).stdout
    with CodexClient(programs, model, model="scripted") as codex:
        codex.agrees = True
        for fruit in ("kiwi", "plum"):
            assert "until `pitasks install codex` is run again" in codex.call(ours(f"echo {fruit}"))
            assert f"echo {fruit}" in codex.asked[0]
    assert pitasks("install", "codex", env=programs.env).returncode == 0
    with CodexClient(programs, model) as codex:
        assert "pitasks install" not in codex.call(ours("echo lime"))
        assert codex.asked == []


@pytest.mark.parametrize("how", ["moved", "uninstalled"])
def test_codex_starts_once_pitasks_has_gone(how, programs, model, tmp_path):
    python, config = tmp_path / "venv" / "bin" / "python", programs.codex_dir / "config.toml"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    config.write_text(config.read_text().replace(sys.executable, str(python)))
    if how == "moved":
        shutil.move(tmp_path / "venv", tmp_path / "elsewhere")
    model.say("the answer")
    done = programs.run("codex", *EXEC, "-", input="go")
    assert done.stdout.strip() == "the answer", done.stderr
    assert not any("bg_run" in tool for tool in model.requests[0].tools)


@needs_root
def test_the_same_holds_for_an_ordinary_user():
    run_as_ordinary_user(
        test_the_terminal_shows_all_of_a_long_command_before_it_runs,
        test_a_task_has_the_variables_of_codexs_own_shell,
        test_a_second_codex_under_one_daemon_gives_tasks_what_its_shell_has,
        test_codex_starts_once_pitasks_has_gone,
        select="not more2 and not uninstalled",
    )


def test_each_item_of_a_map_and_of_its_rerun_meets_the_rules(programs, model):
    with CodexClient(programs, model) as codex:
        first = codex.call(ours("{} first", items=["true", "touch"], env={"FRUIT": "it's"}))
        assert "2 of 2 items completed" in first
        give_rules(programs.codex_dir)
        assert "no touching" in codex.call(ours("{} second", items=["true", "touch"]))
        again = {"rerun": re.search(r"Map (\w+)", first)[1], "env": {"FRUIT": "it's"}}
        assert "no touching" in codex.call(Call("bg_run", again))
    assert [path.name for path in programs.project.iterdir()] == ["first"]
