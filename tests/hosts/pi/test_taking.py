"""Fetching outputs, under the real pi."""

from pathlib import Path

import pytest

from tests.hosts.pi.turns import outcomes, questions, run
from tests.hosts.script import Call

pytestmark = pytest.mark.hosts


def test_taking_is_put_to_the_person_where_the_shell_is_replaced(worker, start_pi, programs, model):
    pi = start_pi("-e", Path(__file__).with_name("read_only_bash.js"))
    outcomes(pi, model, run("touch made", workspace=True, name="it", output=["made"]), answer=True)
    take = Call("bg_take", {"id": "it", "action": "get", "to": "out"})
    outcomes(pi, model, take, answer=False)
    assert "pitasks get b" in str(questions(pi)[-1]) and not (programs.project / "out").exists()
    outcomes(pi, model, Call("bg_take", take.arguments), answer=True)
    assert (programs.project / "out/made").exists()
