"""Tasks with `tty`: their keys, their screen, and `pitasks attach`."""

import os
import signal
import sys
import termios
from pathlib import Path

import pytest

from pitasks.hosts.rules import HostRules, Ruling
from pitasks.hosts.tools.calls import Call, NeedsConfirmation
from pitasks.hosts.tools.table import call_tool
from pitasks.policy.sandbox import seatbelt
from pitasks.policy.sandbox.layout import Additions, Layout
from pitasks.records.errors import BadInput, Refused
from pitasks.records.keyboard import bytes_of_key
from pitasks.records.sandbox import Sandbox
from pitasks.workers.screen import Screen
from tests.cli.commands import ok, one_line_error, terminal
from tests.parts import is_gone, pitasks, until

MENU = str(Path(__file__).with_name("menu.py"))
SHELL = ["env", "PS1=$ ", "bash", "--norc"]


def shows(task, text):
    return until(lambda: text in (screen := task.result().output) and screen, text)


def test_keys_have_the_names_that_people_and_models_use():
    assert {bytes_of_key(name) for name in ("Ctrl-C", "ctrl+c", "C-c", "^C")} == {b"\x03"}
    assert {bytes_of_key(name) for name in ("PageUp", "page-up", "page_up")} == {b"\x1b[5~"}
    assert list(map(bytes_of_key, ("ArrowUp", "Alt-b", "Shift+Tab", "é"))) == [
        b"\x1b[A",
        b"\x1bb",
        b"\x1b[Z",
        "é".encode(),
    ]
    with pytest.raises(BadInput, match="no key 'quit'"):
        bytes_of_key("quit")


@pytest.mark.parametrize(
    "output",
    [
        b"",
        b"a\r\n\x1b[31mb\r\n\r\n",
        b"line\r\n" * 500 + b"$ ",
        b"x" * 45 + b"\r\ny\x1b[2A",
        b"a\x1b[?1049h\x1b[3;4Hb\x1b[5;2H",
    ],
    ids=["empty", "blank lines", "scrolled", "wrapped", "full screen"],
)
def test_a_drawing_gives_another_terminal_the_same_screen_and_cursor(output):
    first, second = Screen(20, 6, len), Screen(20, 6, len)
    first.feed(output)
    second.feed(first.drawing())
    for screen in (first, second):
        screen.feed(b"*")
    assert second.text() == first.text()


@pytest.mark.parametrize("sandbox", [None, "read-only"])
def test_a_shell_has_job_control_and_leaves_no_orphan(far, joined, tmp_path, sandbox):
    (tmp_path / "project").mkdir()
    task = joined.run(SHELL, tty=True, on="far", cwd=tmp_path / "project", sandbox=sandbox)
    task.input("echo $TERM $(stty size) > /dev/tty; sh -c 'echo asle\"\"ep; exec sleep 600'\n")
    assert "xterm-256color 30 100\nasleep" in shows(task, "\nasleep")
    task.press("Ctrl-C")
    task.input("echo $? done; (setsid nohup sleep 600 &>/dev/null &); touch ../outside 2>&-; echo o''k\n")
    assert "130 done" in shows(task, "\nok")
    assert (tmp_path / "outside").exists() == (not sandbox)
    orphan = until(lambda: [one for one in far.loop.parent().children(recursive=True) if one.name() == "sleep"])[0]
    task.input("exit 3\n")
    result = task.wait(30)
    assert (result.exit_code, result.note.startswith("stopped leftover processes: sleep")) == (3, True)
    assert result.output.endswith("$ exit 3\nexit\n") and is_gone(orphan.pid)


def test_a_full_screen_program_gets_its_keys_and_the_terminals_answers(far, joined):
    task = joined.run([sys.executable, MENU], tty=True, on="far")
    shows(task, "> apple")
    ok("input", task.id, "-k", "Down", "-k", "Down", "-k", "Up")
    assert shows(task, "> kiwi") == "  apple\n> kiwi\n  lime" == task.screen()
    assert "> kiwi" in ok("show", task.id)
    task.press("Enter")
    assert task.wait(30).output == "chose kiwi\n"
    asks = r"printf 'abc\033[6n'; read -rsd R place; echo ${place#??}; cat"
    task = joined.run(f"stty -echo; {asks}", tty=True, on="far")
    shows(task, "abc1;4")
    task.close_input()
    assert task.wait(30).ok
    plain = joined.run("sleep 600", on="far", stdin=True)
    with pytest.raises(Refused, match="has no terminal; launch it with --tty"):
        plain.press("Up")
    assert "no terminal" in one_line_error(pitasks("attach", plain.id), 125)
    assert "can't start" in joined.run(["no-such-program"], tty=True, on="far").wait(30).error


def test_a_person_attaches_answers_resizes_and_leaves_and_no_file_has_the_keys(far, joined, server, home):
    line = "trap 'stty size' WINCH; read -rsp 'Password: ' p; echo got ${#p}; until read -rt 0.1; do :; done; exit 4"
    task = joined.run(line, tty=True, on="far")
    shows(task, "Password:")
    with terminal("attach", task.id) as person:
        person.await_text("Password:")
        os.write(person._descriptor, b"dummy-secret\r")
        person.await_text("got 12")
        termios.tcsetwinsize(person._descriptor, (40, 132))
        person.process.send_signal(signal.SIGWINCH)
        person.await_text("40 132")
        os.write(person._descriptor, b"\x1d")
        assert person.finish() == 0 and "runs on" in person.text
        assert termios.tcgetattr(person._descriptor)[3] & termios.ECHO
    with terminal("attach", task.id) as person:
        person.await_text("got 12")
        os.write(person._descriptor, b"\r")
        assert person.finish() == 0 and "exit code 4" in person.text
    assert task.result().status == "completing"
    stored = b"".join(path.read_bytes() for top in (server.folder, home) for path in top.rglob("*") if path.is_file())
    assert b"got 12" in stored and b"dummy-secret" not in stored


def test_wait_at_a_terminal_attaches_and_elsewhere_passes_the_output_on(worker):
    with terminal("run", "--wait", "--tty", "--", "read -rp 'Name: ' name; echo hello $name; exit 5") as person:
        person.await_text("Name:")
        os.write(person._descriptor, b"kiwi\r")
        assert person.finish() == 5 and person.text.count("hello kiwi") == 1
    with terminal("run", "--wait", "--tty", "--", "echo quick") as person:
        assert person.finish() == 0 and person.text.count("quick") == 1
    assert ok("run", "--wait", "--tty", "--", "test -t 0 -a -t 1 -a -t 2 && echo yes") == "yes\n"


def test_on_macos_a_sandbox_lets_a_task_use_its_own_terminal_only():
    sandbox = Sandbox(writable=())
    text, parameters = seatbelt.profile(sandbox, layout := Layout(sandbox, Additions()), "/dev/ttys007")
    [name] = [name for name, path in parameters.items() if path == "/dev/ttys007"]
    assert f'file-ioctl (literal "/dev/tty") (literal (param "{name}"))' in text
    assert '"/dev/tty"' not in seatbelt.profile(sandbox, layout)[0]


class Rules(HostRules):
    def __init__(self, sandbox=None):
        self._sandbox = sandbox

    def has_rules(self):
        return True

    def sandbox(self):
        return self._sandbox

    def on_command(self, line, *, unsandboxed):
        return Ruling("deny" if "plum" in line else "allow", "a fruit rule")


def test_a_models_keys_need_a_sandbox_or_a_yes_where_the_host_has_rules(session, tmp_path):
    def use(rules, tool, circumstances=(), **arguments):
        return call_tool(tool, arguments, Call(session=session, cwd=str(tmp_path), rules=rules, **dict(circumstances)))

    def start(rules, **options):
        return use(rules, "bg_run", command="cat", tty=True, **options).details["taskId"]

    free, boxed = start(Rules()), Rules(Sandbox(writable=(str(tmp_path),)))
    assert "Sent to" in use(Rules(), "bg_input", id=free, text="a line").text
    for raw in ({"keys": ["Up"]}, {"text": "plx\x7fum"}, {"text": "a\tb"}):
        assert "nobody is here to confirm it. Keys can" in use(Rules(), "bg_input", id=free, **raw).text
    with pytest.raises(NeedsConfirmation, match="'ls' Tab"):
        use(Rules(), "bg_input", {"can_ask": True}, id=free, text="ls", keys=["Tab"])
    assert "nobody is here" in use(boxed, "bg_input", id=free, keys=["a"]).text
    assert "Sent to" in use(Rules(), "bg_input", {"confirmed": True}, id=free, keys=["y"]).text
    assert "Sent to" in use(HostRules(), "bg_input", id=free, keys=["z"]).text
    assert "a line\na line\nyz" in until(lambda: "yz" in (text := use(Rules(), "bg_logs", id=free).text) and text)
    assert "Its screen:" in use(Rules(), "bg_status", id=free).text
    for rules, options in ((boxed, {}), (Rules(), {"sandbox": "read-only"})):
        confined = start(rules, **options)
        assert "Sent to" in use(rules, "bg_input", id=confined, keys=["Ctrl-U"]).text
        assert "rules forbid" in use(rules, "bg_input", id=confined, keys=[*"plum"]).text


def test_the_guard_stands_aside_for_input_where_it_does_for_a_command(session, tmp_path):
    class Named(Rules):
        def on_command(self, line, *, unsandboxed):
            return Ruling("allow", is_deliberate=True)

    for rules, word in ((Rules(), "The guard found"), (Named(), "Sent"), (Rules(Sandbox(writable=())), "Sent")):
        call = Call(session=session, cwd=str(tmp_path), rules=rules)
        shell = call_tool("bg_run", {"command": "cat >/dev/null || bash", "stdin": True}, call).details["taskId"]
        assert word in call_tool("bg_input", {"id": shell, "text": "false && sudo true"}, call).text
