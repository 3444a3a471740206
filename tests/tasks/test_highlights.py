"""A long log's result shows why it failed, under line numbers that every reader agrees on."""

import random
import re

import pytest

from pitasks.records.highlights import highlights
from pitasks.relay.messages import result_text
from pitasks.tasks import lines
from pitasks.tasks.logs import Chunk, as_text
from tests.parts import pitasks

ROUTINE = [f"test_error_handling_{number} PASSED" for number in range(1, 3001)]


def chosen(rows, piece=4096, has_failed=True):
    raw = "\n".join([*rows, ""]).encode()
    chunks = (Chunk("out", raw[at : at + piece]) for at in range(0, len(raw), piece))
    return highlights(as_text(chunks), len(raw), has_failed=has_failed)


@pytest.mark.parametrize(
    "cause",
    [
        "\x1b[1mapp.c:8:25: \x1b[31merror:\x1b[0m 'size' undeclared",
        "app.c:(.text+0x5): undefined reference to `load'",
        "error[E0382]: borrow of moved value: `s`",
        "src/a.ts(1,14): error TS2322: Type 'string' is not assignable",
        "KeyError: 'port'",
        "E       assert 3 == 4",
        "not ok 251 - sums",
        "cp: cannot create regular file 'x': Permission denied",
        "sh: 1: protoc: not found",
    ],
)
def test_a_cause_in_the_middle_is_shown_with_its_context_and_the_last_lines(cause):
    shown = dict(chosen([*ROUTINE[:1498], "before", cause, "  after", *ROUTINE[1501:]]))
    assert [shown[1499], shown[1500], shown[1501]] == ["before", re.sub("\x1b.*?m", "", cause), "  after"]
    assert shown[3000] == ROUTINE[-1] and min(shown) > 1490


def test_one_odd_error_is_shown_among_thousands_that_are_alike():
    rows = [f"ERROR: request {number} was refused" for number in range(5000)]
    rows[2500] = "ERROR: the disk is read-only"
    assert dict(chosen(rows))[2501] == rows[2500]


def test_a_success_has_only_its_last_lines():
    shown = chosen([*ROUTINE[:1500], "error: it was tried again", *ROUTINE[1501:]], has_failed=False)
    assert 5 < len(shown) < 30 and shown == list(enumerate(ROUTINE, 1))[-len(shown) :]


def test_chosen_lines_are_the_clean_logs_own_however_it_arrives():
    rows = ["ok", "", "  at f (a.js:1)", "error: İ 1", "FAILED x", "1%\r2%", "\x1b[2Aredrawn", "ü" * 90, "\x1b[31mred"]
    for seed in range(10):
        chance = random.Random(seed)
        log = chance.choices(rows, k=4000)
        clean = "".join(as_text(iter([Chunk("out", "\n".join([*log, ""]).encode())]))).split("\n")[:-1]
        shown = chosen(log, piece=chance.randrange(100, 9000))
        assert shown[-1][0] == len(clean) and all(clean[number - 1].rstrip() == text for number, text in shown)
        assert sum(len(text.encode()) + 8 for _, text in shown) < 5000


def test_a_range_of_lines_is_the_same_however_the_text_is_cut():
    text = "".join(f"line {number}\n" for number in range(1, 31))
    for size in (1, 7, 8, 50, 999):
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        for first, last in ((1, 1), (3, 12), (29, None), (30, 99), (40, 41)):
            wanted = "".join(text.splitlines(keepends=True)[first - 1 : last])
            assert "".join(lines.between(pieces, first, last)) == wanted


def test_a_result_names_each_gap_and_the_command_that_reads_it(session):
    task = session.run("seq 1499; echo 'lib.c:3: error: no such type'; seq 1501 3000; exit 2")
    result = task.wait(30)
    assert "no such type" not in result.output and result.output.startswith("1\n2\n") and result.dropped_bytes
    text, seen = result_text(result), []
    assert "\n1499: 1499\n1500: lib.c:3: error: no such type\n1501: 1501\n" in text
    for row in text.split("\n")[2:-1]:
        if gap := re.fullmatch(r"\[… lines \d+ to \d+: pitasks (.*)\]", row):
            seen += pitasks(*gap[1].split()).stdout.splitlines()
        else:
            seen.append(row.partition(": ")[2])
    assert seen == task.logs().splitlines()
    assert "1500: lib.c:3" in pitasks("wait", task.id).stdout
    assert re.search(rf"\n\[… lines (15\d\d) to 29\d\d: bg_logs id={task.id} start=\1]\n", result_text(result, "tools"))


@pytest.mark.parametrize("redraw", [r"\r%s done", r"\033[2Alayer %s\nlayer b\n"])
def test_progress_bars_push_nothing_out_of_a_log_that_is_short_once_it_is_clean(session, redraw):
    bars = f"printf 'a\\nb\\n'; printf '{redraw}' $(seq 40000); echo"
    result = session.run(f"{bars}; echo 'warning: old lock file'; {bars}").wait(30)
    assert "warning: old lock file" in result.output and len(result.output) < 200
    assert not result.dropped_bytes and result.highlights is None
