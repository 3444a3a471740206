"""Through a real pi's tools, a model drives programs that need a terminal, on another machine."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.helpers import machine
from tests.hosts.pi.test_rules import add_gate
from tests.hosts.pi.turns import DECLINED, questions, replies
from tests.hosts.script import Call
from tests.parts import until

pytestmark = pytest.mark.hosts

MENU = Path(__file__).parents[2] / "streams" / "menu.py"
CRASHES = "int half(int *n) { return *n / 2; }\nint main(void) { int kiwi = 42; half(&kiwi); return half(0); }\n"


class Driver:
    def __init__(self, pi, model, command):
        self._pi, self._model = pi, model
        [launched] = replies(pi, model, Call("bg_run", {"command": command, "tty": True, "on": "far", "notify": False}))
        self._id = re.search(r"task (b\w+)", launched)[1]

    def call(self, tool, answer=False, **arguments):
        return replies(self._pi, self._model, Call(tool, {"id": self._id, **arguments}), answer=answer)[0]

    def sees(self, wanted, /, **typed):
        """In the reply to what it typed or, on a slow machine, at a later look."""
        if not (typed and wanted in self.call("bg_input", **typed)):
            until(lambda: wanted in self.call("bg_status"), wanted)


def test_a_model_drives_a_repl_a_debugger_and_a_full_screen_program(start_worker, start_pi, model, programs, home):
    start_worker(env=machine("far", home))
    (programs.project / "crash.c").write_text(CRASHES)
    subprocess.run(["gcc", "-g", "-o", "crash", "crash.c"], cwd=programs.project, check=True)
    pi = start_pi()

    python = Driver(pi, model, sys.executable)
    python.sees(">>>")
    python.sees("asleep", text="import time; print('as' + 'leep'); time.sleep(600)")
    python.sees("KeyboardInterrupt", keys=["Ctrl-C"])
    python.sees("42\n>>>", text="6 * 7")
    python.sees("exit code 0", keys=["Ctrl-D"])

    debugger = Driver(pi, model, "gdb -q -nx ./crash")
    debugger.sees("(gdb)")
    debugger.sees("SIGSEGV", text="run")
    debugger.sees("in main ()", text="up")
    debugger.sees("$1 = 42", text="print kiw", keys=["Tab", "Enter"])
    debugger.sees("$2 = 42", keys=["Up", "Enter"])
    debugger.sees("Quit anyway?", text="quit")
    debugger.sees("exit code 0", text="y")

    menu = Driver(pi, model, f"{sys.executable} {MENU}")
    menu.sees("> apple")
    menu.sees("  apple\n  kiwi\n> lime", keys=["Down", "Down"])
    menu.sees("chose lime", keys=["Enter"])
    assert not questions(pi)


def test_with_a_gate_the_person_is_asked_about_keys(start_worker, start_pi, model, programs, home):
    start_worker(env=machine("far", home))
    add_gate(programs)
    menu = Driver(pi := start_pi(), model, f"{sys.executable} {MENU}")
    menu.sees("> apple")
    assert DECLINED in menu.call("bg_input", keys=["Up"])
    menu.sees("> kiwi", keys=["Down"], answer=True)
    assert len(questions(pi)) == 2
