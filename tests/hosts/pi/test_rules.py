"""What a real pi's model launches can do no more than pi's own bash tool."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from pitasks.hosts import pi as package
from tests.hosts.commands import COMMANDS, Scene
from tests.hosts.install import BIN
from tests.hosts.pi.driver import install
from tests.hosts.pi.steps import view
from tests.hosts.pi.turns import (
    DECLINED,
    UNATTENDED,
    delegate,
    outcomes,
    questions,
    replies,
    run,
    script_children,
)
from tests.hosts.script import Call, Shell
from tests.ordinary_user import needs_root, run_as_ordinary_user
from tests.parts import Server, until
from tests.schedules.parts import make_due, write_agent

pytestmark = pytest.mark.hosts

GATE = Path(__file__).with_name("gate.js")
READ_ONLY_BASH = Path(__file__).with_name("read_only_bash.js")
PLAN_MODE = BIN.parent / "@earendil-works" / "pi-coding-agent" / "examples" / "extensions" / "plan-mode"
NO_WRITING_TOOLS = ("--exclude-tools", "bash,edit,write")
TOUCHING = {command.id for command in COMMANDS if "touch" in command.line}
EVERY = {command.id for command in COMMANDS}


def add_gate(programs, name="gate.js"):
    (programs.pi_dir / "extensions").mkdir(exist_ok=True)
    shutil.copy(GATE, programs.pi_dir / "extensions" / name)


def made(programs):
    return sorted(path.name for path in programs.project.glob("mark-*"))


@pytest.fixture
def compare(worker, start_worker, programs, model, tmp_path):
    """Gives the commands that started, and those that took effect, in pi's shell, here and on another machine."""
    start_worker("far", env={"PITASKS_MACHINE": "far"})
    ways = {"own": Shell, "here": run, "far": lambda line: run(line, on="far")}

    def each_way(pi, answer=False):
        for tag, call in ways.items():
            asked = len(questions(pi))
            ends = outcomes(pi, model, *(call(scene.line(command, tag)) for command in COMMANDS), answer=answer)
            pairs = list(zip(COMMANDS, ends, strict=True))
            yield {
                "started": {command.id for command, end in pairs if end.started},
                "took effect": {command.id for command, end in pairs if scene.shows(command, tag, end.text)},
                "questions": len(questions(pi)) - asked,
            }

    with Scene(programs.project, tmp_path / "outside") as scene:
        yield each_way


def test_with_no_gate_every_command_runs_unasked(compare, start_pi):
    own, here, far = compare(start_pi())
    assert own == here == far == {"started": EVERY, "took effect": EVERY, "questions": 0}


@pytest.mark.parametrize(("name", "answer"), [("a-before.js", False), ("z-after.js", True)])
def test_a_gate_gives_the_same_verdicts_in_any_load_order(name, answer, compare, start_pi, programs):
    add_gate(programs, name)
    own, here, far = compare(start_pi("--also-forbid", "rm"), answer)
    started = EVERY - TOUCHING - {"tee", "remove", "remove-outside"} - (set() if answer else {"mkdir"})
    assert own == here == far == {"started": started, "took effect": started - {"read-hidden"}, "questions": 1}


def test_plan_mode_gives_the_same_verdicts_for_as_long_as_it_is_on(compare, start_pi, programs, model):
    pi = start_pi("-e", PLAN_MODE)
    pi.command("/plan")
    own, here, far = compare(pi)
    assert own == here == far
    assert "cat" in own["took effect"]
    assert not {"redirect", "touch", "remove"} & own["started"]
    pi.command("/plan")
    replies(pi, model, run("touch mark-later"))
    assert made(programs) == ["mark-later"]


def test_with_bash_off_nothing_runs_and_nobody_is_asked(compare, start_pi):
    own, here, far = compare(start_pi(*NO_WRITING_TOOLS), answer=True)
    assert own == here == far == {"started": set(), "took effect": set(), "questions": 0}


@pytest.mark.skipif(sys.platform != "linux", reason="the extension uses bubblewrap")
def test_with_a_sandboxed_bash_tool_each_command_needs_the_person(compare, start_pi, programs, model):
    pi = start_pi("-e", READ_ONLY_BASH)
    own, here, far = compare(pi)
    assert own["took effect"] == {command.id for command in COMMANDS if command.prints}
    assert here == far == {"started": set(), "took effect": set(), "questions": len(COMMANDS)}

    long = f"echo {'padding ' * 500}; touch mark-allowed"
    replies(pi, model, run(long), answer=True)
    assert long in questions(pi)[-1]
    assert "read_only_bash.js replaces pi's bash tool" in questions(pi)[-1]
    refused = replies(pi, model, run("touch mark-next"), delegate())
    assert all(DECLINED in reply for reply in refused)
    assert made(programs) == ["mark-allowed"]


def test_with_nobody_to_ask_a_replaced_bash_tool_refuses_and_says_why(worker, programs, model):
    model.say(run("touch mark-it"), "done")
    done = programs.run("pi", "-e", READ_ONLY_BASH, "--print", "go", env=install(programs))
    assert done.returncode == 0, done.stderr
    assert UNATTENDED in model.requests[-1].latest
    assert "replaces pi's bash tool" in model.requests[-1].latest
    assert not made(programs)


def test_every_way_to_run_a_command_passes_the_gates(worker, start_pi, programs, model):
    add_gate(programs)
    write_agent(programs.pi_dir / "agents", "toucher", "touch mark-agent")
    pi = start_pi("--tools", "+codemode")
    replies(pi, model, Call("bg_run", {"command": "sh", "stdin": True, "wake": False}))
    session = view(pi)
    [shell] = session.tasks()
    refused = replies(
        pi,
        model,
        Call("bg_input", {"id": shell.id, "text": "touch mark-typed"}),
        Call("cron_manage", {"action": "add", "every": "1h", "command": "touch mark-scheduled"}),
        Call("cron_manage", {"action": "add", "every": "1h", "agent": "toucher", "task": "go"}),
        delegate(agent="toucher"),
        run("$DO mark-variable", env={"DO": "touch"}),
        run("touch mark-workspace", workspace=True),
        Call("codemode", {"code": 'text(await tools.bg_run({command: "touch mark-nested"}))'}),
    )
    assert [reply for reply in refused[:-1] if "the gate says no" not in reply] == []
    assert "the gate says no" in str(pi.of_type("tool_execution_end", toolName="bg_run")[-1])
    assert (len(session.tasks()), session.schedules.list(project=str(programs.project))) == (1, [])

    replies(pi, model, Call("bg_input", {"id": shell.id, "text": "echo > mark-allowed", "close": True}))
    assert until(lambda: made(programs)) == ["mark-allowed"]


def test_what_runs_is_the_command_as_a_gate_rewrote_it(worker, start_pi, programs, model):
    add_gate(programs)
    (programs.project / "sub").mkdir()
    pi = start_pi()
    schedule = Call("cron_manage", {"action": "add", "every": "1h", "command": "cat .env"})
    reply, _ = replies(pi, model, run("cat .env; pwd", cwd="sub"), schedule)
    assert f"rewritten\n{programs.project}/sub" in reply
    session = view(pi)
    make_due(session.broker, session.schedules.list(project=str(programs.project))[0].id)
    model.wait_for(lambda request: request.text.count("rewritten") == 2)


def test_a_task_has_the_shell_and_variables_of_pis_own_but_not_the_brokers_password(
    start_worker, start_pi, programs, model
):
    shell = programs.home / "my shell"
    shell.write_text('#!/bin/sh\nexport BY_SHELL=plum\nexec /bin/bash "$@"\n')
    shell.chmod(0o755)
    programs.set_pi(shellPath="~/my shell", shellCommandPrefix="export BY_PREFIX=kiwi; greet() { echo hi-$1; }")
    with Server(password="made-up-word") as guarded:
        start_worker(url=(url := guarded.url))
        pi = start_pi(env={"PITASKS_URL": url, "DATABASE_URL": "lime"})
        line = 'greet "$BY_SHELL-$BY_PREFIX-$DATABASE_URL"; env -0 > mark-'
        assert all("hi-plum-kiwi-lime" in one for one in replies(pi, model, Shell(line + "own"), run(line + "task")))
        pi.close()
    own, task = ((programs.project / f"mark-{tag}").read_text().split("\0") for tag in ("own", "task"))
    assert set(own) - set(task) == {f"PITASKS_URL={url}"}
    assert "made-up-word" not in str(task)


def test_a_pi_subagent_and_its_descendants_are_held_to_the_parents_gates(worker, start_pi, programs, model):
    calls = [Shell("touch mark-a"), run("touch mark-b"), Shell("cp /dev/null mark-c"), Shell("mkdir mark-d")]
    seen = script_children(
        model,
        child=[*calls, run("echo > mark-child"), delegate("grandchild")],
        grandchild=[*calls, Shell("echo > mark-grandchild")],
    )
    pi = start_pi("-e", GATE, "--also-forbid", "cp")
    replies(pi, model, delegate())
    assert made(programs) == ["mark-child", "mark-grandchild"]
    assert all("the gate says no" in reply for task in ("child", "grandchild") for reply in seen[task][:3])
    assert not questions(pi)


def test_a_pi_subagent_has_no_tool_that_its_parent_lacks_and_no_other_way_to_a_shell(worker, start_pi, programs, model):
    write_agent(programs.pi_dir / "agents", "toucher", "touch mark-agent")
    (programs.pi_dir / "agents" / "runner.md").write_text("---\nname: runner\ntools: read, bg_run\n---\n")
    (programs.project / "notes").write_text("plain-notes")
    calls = [
        Call("read", {"path": "notes"}),
        Call("write", {"path": "mark-write", "content": ""}),
        Shell("touch mark-bash"),
        run("touch mark-task"),
        delegate(agent="toucher"),
    ]
    seen = script_children(model, child=calls, editor=calls, listed=calls)
    pi = start_pi(*NO_WRITING_TOOLS)
    replies(pi, model, delegate(), delegate("editor", permissions="edit"), delegate("listed", agent="runner"))
    assert seen["child"][0] == seen["editor"][0] == seen["listed"][0] == "plain-notes"
    assert not made(programs)

    replies(start_pi(), model, delegate("listed", agent="runner"))
    assert made(programs) == ["mark-task"]


def test_a_subagent_that_cant_be_held_to_the_gates_needs_the_person(worker, start_pi, programs, model, tmp_path):
    add_gate(programs)
    pi = start_pi()
    calls = [delegate(runner="claude"), delegate(runner="codex"), delegate(cwd=str(tmp_path))]
    assert all(DECLINED in reply for reply in replies(pi, model, *calls))
    assert all("gate.js" in question for question in questions(pi))

    planning = start_pi("-e", PLAN_MODE, "--plan")
    assert DECLINED in replies(planning, model, delegate())[0]
    seen = script_children(model, child=[Shell("echo > mark-a"), Call("write", {"path": "mark-b", "content": ""})])
    replies(planning, model, delegate(), answer=True)
    assert "Plan mode" in seen["child"][0]
    assert not made(programs)


def test_a_subagent_on_a_machine_that_lacks_the_gate_does_not_run(worker, start_worker, start_pi, programs, model):
    add_gate(programs)
    (far_home := programs.tmp / "far").mkdir()
    shutil.copytree(programs.pi_dir, far_home / ".pi" / "agent", ignore=shutil.ignore_patterns("extensions"))
    start_worker("far", env={"PITASKS_MACHINE": "far", "HOME": str(far_home), "PATH": programs.env["PATH"]})
    seen = script_children(model, child=[Shell("touch mark-far")])
    pi = start_pi()
    offline = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1"}
    [reply] = replies(pi, model, delegate(on="far", env=offline))
    assert ("failed" in reply, "gate.js" in reply, "child" in seen) == (True, True, False), reply

    shutil.copytree(programs.pi_dir / "extensions", far_home / ".pi" / "agent" / "extensions")
    replies(pi, model, delegate(on="far", env=offline))
    assert "the gate says no" in seen["child"][0]


def load_instead(programs, pi, source):
    (programs.pi_dir / "extensions" / "pitasks.js").write_text(source)
    pi.command("/do-reload")


def test_an_extension_that_reports_no_limits_asks_before_each_command(pi, programs, model):
    """As that of an earlier release does, in a pi that was open during the upgrade."""
    folder = Path(package.__file__).parent
    shutil.copy(folder / "extension.js", programs.tmp)
    (programs.tmp / "limits.js").write_text("export const trials = new Set(), limits = () => {}, tryGates = null;")
    load_instead(programs, pi, package.extension_source().replace(str(folder), str(programs.tmp)))
    replies(pi, model, run("touch mark-first"), answer=True)
    assert DECLINED in replies(pi, model, run("touch mark-second"))[0]
    assert (made(programs), ["/reload" in question for question in questions(pi)]) == (["mark-first"], [True, True])

    shutil.copy(folder / "limits.js", programs.tmp)
    pi.command("/do-reload")
    replies(pi, model, run("touch mark-third"))
    assert made(programs) == ["mark-first", "mark-third"]


@pytest.mark.parametrize("gone", [os.path.dirname(package.__file__), sys.executable], ids=["package", "python"])
def test_pi_works_on_after_pitasks_has_moved(gone, programs, model):
    env = install(programs)
    loader = programs.pi_dir / "extensions" / "pitasks.js"
    loader.write_text(loader.read_text().replace(gone, str(programs.tmp / "moved")))
    model.say(Shell("echo ripe-''kiwi"), lambda request: request.latest)
    done = programs.run("pi", "--print", "go", env=env)
    assert (done.returncode, done.stdout.strip()) == (0, "ripe-kiwi"), done.stderr
    assert "bg_run" not in model.requests[0].tools


@needs_root
def test_the_same_holds_for_an_ordinary_user():
    run_as_ordinary_user(
        test_a_gate_gives_the_same_verdicts_in_any_load_order,
        test_plan_mode_gives_the_same_verdicts_for_as_long_as_it_is_on,
        test_with_bash_off_nothing_runs_and_nobody_is_asked,
        test_a_task_has_the_shell_and_variables_of_pis_own_but_not_the_brokers_password,
        test_pi_works_on_after_pitasks_has_moved,
        select="not z-after and not python",
    )


def test_a_gate_sees_each_item_of_a_map(worker, start_pi, programs, model):
    add_gate(programs)
    calls = [run("{} mark-{}", items=items) for items in (["mkfifo", "touch"], ["true", "mkfifo"])]
    blocked, allowed = replies(start_pi(), model, *calls)
    assert "the gate says no" in blocked
    assert "2 of 2 items completed" in allowed
    assert made(programs) == ["mark-mkfifo"]
