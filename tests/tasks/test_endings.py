import time

import pytest

import pitasks
from tests.parts import is_gone, until


def ending(result):
    return result.outcome.kind, result.outcome.reason, result.exit_code, result.signal, result.exit_status


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("true", ("completed", "completed", 0, None, 0)),
        ("exit 3", ("failed", "failed", 3, None, 3)),
        ("kill -SEGV $$", ("failed", "failed", None, 11, 139)),
        ("no-such-program-here", ("failed", "failed", 127, None, 127)),
        (["no-such-program-here"], ("failed", "failed", None, None, 125)),
    ],
)
def test_a_task_ends_as_its_command_did(session, command, expected):
    assert ending(session.run(command).wait(30)) == expected


def test_a_task_that_cannot_start_says_why_and_where(session, worker):
    error = session.run(["no-such-program-here"]).wait(30).error
    assert "no-such-program-here" in error
    assert worker.info.host in error


def test_several_arguments_are_an_exact_argv(session):
    assert session.run(["printf", "%s|", "a b", "$HOME", "*", ""]).wait(30).output == "a b|$HOME|*||"


def test_one_argument_is_a_line_for_bash(session):
    assert session.run("[[ a < b ]] && echo {1..3}").wait(30).output == "1 2 3\n"


def test_a_time_limit_is_timed_out_even_if_the_command_exits_0(session):
    result = session.run("trap 'exit 0' TERM; echo set; while :; do sleep 0.05; done", timeout=1).wait(30)
    assert (result.outcome.reason, result.exit_status) == ("timed-out", 124)
    assert result.output.startswith("set\n")


def test_a_time_limit_counts_from_the_start_and_not_the_launch(start_worker):
    start_worker("--slots", 1)
    with pitasks.Session() as session:
        session.run("sleep 2.5")
        assert session.run("echo quick", timeout=2).wait(30).ok


def test_idle_means_no_output_for_that_long(session):
    talker = session.run("for i in $(seq 25); do echo $i; sleep 0.1; done", idle_timeout=2)
    silent = session.run("echo once; sleep 600", idle_timeout=1)
    assert [result.outcome.reason for result in session.wait([talker, silent], 30)] == ["completed", "idle"]


def test_a_child_that_holds_the_pipe_is_stopped_and_named(session):
    result = session.run("sleep 300 & echo $!").wait(30)
    assert result.ok
    assert result.ended_at - result.started_at < 2000
    assert is_gone(int(result.output))
    assert "leftover" in result.note


def test_a_leftover_that_let_go_of_everything_is_stopped_too(session):
    result = session.run("setsid env -i sleep 300 >/dev/null 2>&1 & echo $!").wait(30)
    assert result.ok
    assert is_gone(int(result.output))


def test_a_helper_gets_a_moment_to_finish_writing(session):
    assert session.run("exec > >(cat); echo through-cat").wait(30).output == "through-cat\n"


def test_closing_its_output_does_not_end_a_task(session):
    assert session.run("exec >&- 2>&-; sleep 0.3; exit 4").wait(30).exit_code == 4


@pytest.mark.parametrize("command", ["read -r a", "read -r a </dev/tty"])
def test_a_prompt_does_not_hang(session, command):
    assert session.run(command).wait(30).exit_code == 1


def test_a_pager_does_not_hang(session, tmp_path):
    commit = "git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m"
    result = session.run(f'git init -q . && {commit} "$(seq 500)" && git log', cwd=tmp_path).wait(30)
    assert result.ok
    assert result.output.endswith("500\n")


def test_a_waits_timeout_stops_nothing(session, tmp_path):
    task = session.run(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo done")
    with pytest.raises(TimeoutError):
        task.wait(0.1)
    (tmp_path / "go").touch()
    assert task.wait(30).output == "done\n"


def test_a_bare_wait_covers_all_work_in_flight_but_no_persistent_job(session):
    server, work = session.run("sleep 600", persistent=True), session.run("sleep 0.5; exit 9")
    assert [(result.id, result.exit_code) for result in session.wait(timeout=30)] == [(work.id, 9)]
    assert server.result().outcome is None


def test_a_task_is_running_then_completing_then_terminal(session, tmp_path):
    def status():
        return session.tasks()[0].status

    began = time.time() * 1000
    task = session.run(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    assert status() == "running"
    (tmp_path / "go").touch()
    until(lambda: status() == "completing")
    result = task.wait(30)
    assert status() == "terminal"
    assert began - 1 <= result.created_at <= result.started_at <= result.ended_at <= time.time() * 1000


def test_a_task_that_delivers_nothing_goes_straight_to_terminal(session):
    session.run("true", notify=False)
    until(lambda: session.tasks()[0].status == "terminal")
    assert list(session.messages(timeout=0)) == []
