"""A workspace's set-up, under the real pi."""

from pathlib import Path

import pytest

from tests.hosts.pi.turns import outcomes, questions, run
from tests.workspaces.packages import add_node_packages

pytestmark = pytest.mark.hosts


def test_set_up_is_a_question_of_its_own(worker, start_pi, programs, model, tmp_path):
    add_node_packages(programs.project, tmp_path / "tarballs")
    pi = start_pi("-e", Path(__file__).with_name("read_only_bash.js"))
    [end] = outcomes(pi, model, run("kiwi", workspace=True), answer=True)
    assert "kiwi in" in end.text
    command, set_up = map(str, questions(pi))
    assert "Allow this command?" in command and "Allow this set-up" in set_up
