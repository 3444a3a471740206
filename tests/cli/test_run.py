import json
import os
import signal
import subprocess

import pytest

from tests.cli.commands import after, data, launch, ok, one_line_error, started, terminal
from tests.parts import is_gone, pitasks, until


def test_the_first_command_starts_a_private_broker_and_down_stops_it_losing_nothing(tmp_path):
    assert ok("down") == "The private broker was not running.\n"
    done = pitasks("run", "--wait", "--", "echo hi; exit 3")
    assert (done.stdout, done.stderr, done.returncode) == ("hi\n", "", 3)
    [worker], sleeper = data("workers"), launch("sleep 600")
    assert "--force" in one_line_error(pitasks("down"), 125)
    assert "Stopped" in ok("down", "--force")
    until(lambda: is_gone(worker["pid"]))
    assert [one["outcome"]["reason"] for one in data("ps")] == ["failed", "cancelled"]
    assert [one["taskId"] for one in data("inbox")] == [sleeper]


def test_run_prints_only_the_id_and_every_option_reaches_the_task(worker, joined, tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "passed")
    options = ["--name", "job", "--cwd", tmp_path, "--env", "A=b=c", "--env", "MINE", "--wake", "--key", "k"]
    printed = ok("run", *options, "--", "echo $A $MINE; pwd")
    result = joined.task(printed.removesuffix("\n")).wait()
    assert (result.name, result.triggers_run, result.output) == ("job", True, f"b=c passed\n{tmp_path}\n")
    assert ok("run", *options, "--", "echo $A $MINE; pwd") == printed
    record = data("run", "--no-notify", "--persistent", "--after", result.id[:6], "--", "true")
    assert (record["launchedBy"], record["delivers"], record["persistent"]) == ("command", False, True)
    assert not {"output", "toolCallId"} & record.keys()


def test_one_argument_is_a_line_and_several_are_an_exact_argv(worker):
    assert ok("run", "--wait", "--", "echo $((1 + 1)) | cat") == "2\n"
    assert ok("run", "--wait", "--", "printf", "%s|", "$HOME", "a b", "", "--json", "--") == "$HOME|a b||--json|--|"


def test_without_a_separator_options_may_follow_a_line_but_are_never_taken_from_a_program(worker, joined):
    assert "Put -- before" in one_line_error(pitasks("run", "pytest", "--timeout", "5"), 2)
    assert joined.tasks() == []
    assert ok("run", "echo hi", "--wait") == "hi\n"
    assert ok("run", "--wait", "echo", "-n", "hi") == "hi"


def test_wait_keeps_the_streams_apart_and_their_bytes_exact_and_leaves_no_message(worker):
    done = pitasks("run", "--wait", "--", r"printf 'a\000b\377\033[1mc'; printf oops >&2", text=False)
    assert (done.stdout, done.stderr, done.returncode) == (b"a\0b\xff\x1b[1mc", b"oops", 0)
    assert data("inbox") == []


def test_wait_passes_on_output_that_is_larger_than_redis_keeps(worker):
    assert ok("run", "--wait", "--", "seq 1000000") == "".join(f"{n}\n" for n in range(1, 1000001))


@pytest.mark.parametrize(
    ("arguments", "code", "explanation"),
    [
        (["--", "kill -SEGV $$"], 139, "signal 11"),
        (["--timeout", "0.2", "--", "trap 'exit 0' TERM; sleep 600 & wait"], 124, "timed out"),
        (["--idle-timeout", "0.2", "--", "sleep 600"], 124, "idle"),
        (["--cwd", "/no/such/folder", "--", "pwd"], 125, "/no/such/folder"),
        (["--", "no-such-program", "x"], 125, "no-such-program"),
    ],
)
def test_wait_explains_an_ending_that_is_no_plain_exit(worker, arguments, code, explanation):
    assert explanation in one_line_error(pitasks("run", "--wait", *arguments), code)


def test_wait_exits_125_when_the_task_is_lost(worker):
    with started("run", "--wait", "--", "echo up; sleep 600") as process:
        assert process.stdout.readline() == "up\n"
        worker.loop.kill()
        assert process.wait() == 125
        assert "lost" in process.stderr.read()


def test_wait_with_json_prints_only_the_result(worker):
    done = pitasks("run", "--wait", "--json", "--", "echo a; echo b >&2; echo c; exit 4")
    result = json.loads(done.stdout)
    assert (done.returncode, result["exitCode"], result["output"], result["status"]) == (4, 4, "a\nb\nc\n", "terminal")


def test_wait_returns_at_the_ready_line_and_the_task_runs_on(worker, joined):
    done = pitasks("run", "--wait", "--persistent", "--ready", "^up", "--", "echo up; sleep 600")
    [record] = joined.tasks()
    assert (done.returncode, done.stdout, record.state) == (0, "up\n", "running")
    assert record.id in done.stderr
    assert data("inbox") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_sigterm_during_wait_stops_the_task_and_shows_its_last_words(worker, joined, number):
    with started("run", "--wait", "--", "trap 'echo bye; exit 0' TERM; sleep 600 & echo $!; wait") as process:
        sleeper = int(process.stdout.readline())
        process.send_signal(number)
        out, err = process.communicate()
    assert (process.returncode, out, is_gone(sleeper)) == (128 + number, "bye\n", True)
    assert "Killed by user" in err
    assert [(one.state, one.status) for one in joined.tasks()] == [("killed", "terminal")]


def test_ctrl_c_stops_a_task_that_no_worker_serves_after_saying_so(joined):
    with started("run", "--wait", "--on", "gpu", "--", "true") as process:
        assert "no worker serves this queue (gpu)" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert [one.state for one in joined.tasks()] == ["killed"]


def test_a_second_ctrl_c_leaves_at_once_and_the_stop_still_holds(worker, joined):
    with started("run", "--wait", "--", "echo up; sleep 600") as process:
        process.stdout.readline()
        worker.freeze()
        process.send_signal(signal.SIGINT)
        task = joined.task(joined.tasks()[0].id)
        until(lambda: task.details().state.stop)
        until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
        assert process.returncode in (130, -signal.SIGINT)
    worker.thaw()
    assert task.wait().state == "killed"


def test_one_signal_that_a_wrapper_sends_twice_counts_once(worker):
    with started("run", "--wait", "--", "trap 'echo bye; exit' TERM; echo up; sleep 600 & wait") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "bye\n"


def test_a_task_outlives_the_terminal_and_its_result_becomes_a_message(worker, joined, tmp_path):
    with started("run", "--wait", "--", f"echo up; {after(tmp_path / 'go')}") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        assert process.wait() == 129
    (tmp_path / "go").touch()
    assert next(joined.messages(30)).result.ok


def test_a_reader_that_leaves_ends_the_task_quietly(worker, joined):
    with started("run", "--wait", "--", "while echo y; do sleep 0.01; done") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, "")
    assert [one.state for one in joined.tasks()] == ["killed"]


def test_a_stdout_that_cannot_be_written_leaves_the_result_owed(worker, joined):
    if not os.path.exists("/dev/full"):
        pytest.skip("no /dev/full")
    with open("/dev/full", "w") as full, started("run", "--wait", "--", "echo hi", stdout=full) as process:
        assert process.wait() == 125
        [line] = process.stderr.readlines()
    assert "No space left" in line
    assert [result.output for result in joined.wait()] == ["hi\n"]


def test_wait_sits_out_a_restart_of_redis(server, worker, tmp_path):
    with started("run", "--wait", "--", f"echo before; {after(tmp_path / 'go')}; echo after; exit 7") as process:
        assert process.stdout.readline() == "before\n"
        server.kill()
        (tmp_path / "go").touch()
        server.start()
        assert (process.stdout.read(), process.wait()) == ("after\n", 7)


def test_stdin_is_empty_unless_asked_for_and_then_is_ours(worker):
    assert ok("run", "--wait", "--", "wc -c", input="unused").strip() == "0"
    assert ok("run", "--wait", "--stdin", "--", "wc -c", input="x" * 5_000_000).strip() == "5000000"


def test_a_closed_stdin_is_empty_and_one_that_cannot_be_read_stops_the_task(worker, tmp_path):
    assert ok("run", "--wait", "--stdin", "--", "wc -c", preexec_fn=lambda: os.close(0)).strip() == "0"
    with (tmp_path / "write-only").open("w") as unreadable:
        done = pitasks("run", "--wait", "--stdin", "--", "wc -c", stdin=unreadable)
    assert (done.returncode != 0, done.stdout, "can't pass stdin on" in done.stderr) == (True, "", True)


def test_an_endless_stdin_that_the_task_does_not_read_is_held_back(worker):
    sizes = []
    with (
        subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless,
        started("run", "--wait", "--stdin", "--", "sleep 1.5", stdin=endless.stdout) as process,
    ):
        until(lambda: sizes.append(worker.loop.memory_info().rss) or process.poll() is not None)
    assert process.returncode == 0
    assert max(sizes) - sizes[0] < 30_000_000


def test_a_launch_for_an_unserved_queue_is_accepted_and_says_what_to_do(worker):
    done = pitasks("run", "--json", "--on", "gpu", "--", "true")
    assert (done.returncode, json.loads(done.stdout)["queue"]) == (0, "gpu")
    assert all(part in done.stderr for part in ("no worker serves", "default", "`pitasks-worker gpu`"))


def test_wait_at_a_terminal_keeps_the_commands_colours(worker):
    with terminal("run", "--wait", "--", r"printf '\033[31mred\033[0m'") as screen:
        assert (screen.finish(), screen.raw) == (0, "\x1b[31mred\x1b[0m")
