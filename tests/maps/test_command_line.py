"""`pitasks map` and `pitasks rerun`, as they are typed."""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.cli.commands import after, data, ok, one_line_error, started, terminal
from tests.parts import pitasks, until


def test_wait_prints_each_items_output_whole_and_exits_as_the_map_did(worker):
    line = "echo {} begins; echo {} warns >&2; sleep 0.1; seq -f {}%g 3000; test {} != b"
    done = pitasks("map", "--wait", "-j", 3, "--", line, input="a\nb\n\nc")
    whole = [f"{item} begins\n" + "".join(f"{item}{n}\n" for n in range(1, 3001)) for item in "abc"]
    assert (done.returncode, sorted(re.split(r"(?=. begins)", done.stdout)[1:])) == (1, whole)
    *warnings, headline, failure, hint = done.stderr.splitlines()
    id = headline.split()[2]
    assert sorted(warnings) == ["a warns", "b warns", "c warns"] and "2 of 3 items completed, 1 failed" in headline
    assert (failure, f"`pitasks rerun {id} --failed`" in hint) == (f"{id}.2 (b): exit code 1", True)

    assert re.search(r"items +2 of 3 items completed, 1 failed\n(?s:.*)\.2 \(b\): exit code 1", ok("show", id[:5]))
    assert re.search(rf"item +b\n(?s:.*)item of +{id}, number 2", ok("show", f"{id}.2"))
    assert [row["name"] for row in data("ps", "--map", id, "--state", "failed")] == ["b"]
    assert [(row["id"], row["status"]) for row in data("ps")] == [(id, "terminal")]
    assert ok("ps").endswith("  2/3, 1 failed\n")
    again = pitasks("rerun", id, "--failed", "--wait")
    assert (again.returncode, again.stdout) == (1, whole[1])
    assert "has no item 4" in one_line_error(pitasks("logs", f"{id}.4"), 2)


def test_a_map_goes_on_when_its_launcher_has_gone(server, start_worker):
    id = ok("map", "--range", "0-20:10", "--jobs", 1, "--env", "FRUIT=kiwi", "--", "echo $FRUIT-{}").strip()
    start_worker()
    assert data("wait", id)[0]["items"] == {"total": 3, "completed": 3, "failed": 0, "failures": []}
    assert ok("logs", id) == "kiwi-0\nkiwi-10\nkiwi-20\n"
    assert "FRUIT was not kept" in one_line_error(pitasks("rerun", id), 2)
    with terminal("rerun", id, "--wait") as screen:
        screen.await_text("Value of FRUIT")
        os.write(screen._descriptor, b"plum\n")
        assert screen.finish() == 0 and screen.text.count("plum") == screen.text.count("plum-") == 3


def test_lines_are_the_same_however_they_were_saved(worker):
    def items(content, *options):
        done = pitasks("map", "--wait", "-j1", *options, "--", "printf", "[%s]", input=content, text=False)
        return done.stdout.decode() or done.stderr.decode()

    for content in ("\ufeffa b\r\né \r\n\r\n".encode(), "a b\r\né ".encode("utf-16"), "a b\ré \r".encode()):
        assert items(content) == "[a b][é ]"
    assert items(b"a\nb\0 \0", "-0") == "[a\nb][ ]"
    assert "add -0" in items(b"a\0b\0")
    assert "no items" in items(b"")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--range", "9-1"), "bad range"),
        (("--range", "1-9", "--shards", 2), "only one"),
        (("--shards", 0), "from 1 up"),
        (("--shards", 2, "--wait", "--stdin"), "share our stdin"),
    ],
)
def test_bad_options_get_one_line(server, arguments, said):
    assert said in one_line_error(pitasks("map", *arguments, "--", "true"), 2)


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_map(worker):
    with terminal("map", "--wait", "--range", "1-9", "--", f"printf out-{{}}; [ {{}} = 1 ] || {after('go')}") as screen:
        screen.await_text(r"out-1\n.*1 of 9 ended")
        screen.process.send_signal(signal.SIGINT)
        assert screen.finish() == 130 and "1 of 9 items completed, 8 unfinished" in screen.text


def test_a_reader_that_leaves_stops_the_map(worker):
    with started("map", "--wait", "--range", "1-100000", "--", "echo {}") as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 141
    assert until(lambda: data("ps")[0]["outcome"])["reason"] == "killed"
    assert not list(Path().iterdir())
