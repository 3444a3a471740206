"""--needs, --has and --max-memory, with real workers. There is no GPU here: a script stands in for `nvidia-smi`."""

import json
import os
import sys

import pytest

import pitasks
from pitasks.records.resources import format_amounts, parse_amounts
from tests import parts
from tests.faults.helpers import await_beats, info_of, refusal
from tests.parts import is_gone, pids_from, until

MIB = 2**20
HOLD = f"{sys.executable} -c 'import sys, time; x = b\"x\" * ({{}} << 20); time.sleep({{}})'"


@pytest.fixture(autouse=True)
def no_gpus_are_named(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_amounts_are_read_as_people_type_them():
    for typed in (
        "cpu=4,mem=1.5G,gpu=1",
        " CPUs = 4, memory=1536 MiB , gpu,",
        {"cpu": 4, "ram": 1536 * MIB, "gpu": "1"},
    ):
        assert format_amounts(parse_amounts(typed, "needs")) == "cpu=4,mem=1.5G,gpu=1"
    for typed, cause in {
        "mem=8": "with a unit",
        "mem=lots": "with a unit",
        "cpu=0.5": "whole number",
        "cpu=-1": "whole number",
        "cpu=4 gpu=1": "commas",
        "cpu=1,cpus=2": "twice",
        "4": "write it like",
        "a/b:c=1": "write it like",
    }.items():
        with pytest.raises(pitasks.BadInput, match=cause):
            parse_amounts(typed, "needs")


def test_each_gpu_task_gets_its_own_device_and_ps_and_show_say_why_one_waits(server, start_worker, tmp_path):
    listing = "".join(f"GPU {number}: Stand-in (UUID: GPU-{number})\n" for number in range(2))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncat <<END\n{listing}END\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    worker = start_worker("--slots", 1, "--has", "licence=1", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    line = "echo ${CUDA_VISIBLE_DEVICES-unset}; cat"
    with pitasks.Session("gpus") as session:
        plain = session.run(line, stdin=True)
        first, second, third = (session.run(line, stdin=True, needs={"gpu": 1}) for _ in range(3))
        assert [until(task.logs) for task in (plain, first, second)] == ["unset\n", "0\n", "1\n"]
        own = session.run(line, env={"CUDA_VISIBLE_DEVICES": "7"}, priority="low")
        rows = parts.pitasks("--session", "gpus", "ps").stdout.splitlines()
        assert rows[-2].endswith("gpu, 0 ahead") and rows[-1].endswith("a slot, 0 ahead")
        assert "0 ahead; it needs gpu=1, and other tasks have the gpu" in parts.pitasks("show", third.id).stdout
        assert json.loads(parts.pitasks("show", "--json", third.id).stdout)["waiting"]["waitsFor"] == "gpu"
        second.close_input()
        assert until(third.logs) == "1\n"
        plain.close_input()
        assert own.wait(30).output == "7\n"

        with pytest.raises(pitasks.Refused, match="could ever fit it: it needs gpu=3, and the most is gpu=2"):
            session.run("true", needs="gpu=3,licence=1")
        assert session.run("true", needs="licence=1", on="default").notice is None
        too_large = parts.pitasks("run", "--on", "default", "--needs", "licence=2", "--", "true")
        assert too_large.returncode == 0 and "no worker of its queue (default) could ever fit" in too_large.stderr
        start_worker("--has", "licence=2")
        assert session.task(too_large.stdout.strip()).wait(30).ok

    info = until(lambda: (found := info_of(server, worker)).free_memory and found)
    assert 0 < info.free_memory <= info.has["mem"] and info.load is not None
    assert "gpu=2" in parts.pitasks("workers").stdout


def test_a_worker_starts_nothing_while_memory_is_nearly_out(server, start_worker):
    with pitasks.Session() as session:
        task = session.run("true")
        worker = start_worker("--keep-free", "90T", "--lease", 2)
        await_beats(server, worker, 2)
        assert "is nearly out of memory" in parts.pitasks("show", task.id).stdout
        assert "low-memory" in parts.pitasks("workers").stdout
    assert "with a unit" in refusal(server.url, "--has", "mem=8")


def test_a_memory_limit_stops_the_whole_tree_and_results_give_cpu_time_and_peak_memory(session):
    greedy = session.run(f"(setsid {HOLD.format(60, 600)} & echo $!); {HOLD.format(60, 600)}", max_memory="100M")
    modest = session.run(HOLD.format(120, 0.3), max_memory=200 * MIB)
    spin = "import time\nwhile time.process_time() < 0.3: pass\nx = b'x' * (150 << 20)"
    busy, tiny = session.run([sys.executable, "-c", spin]), session.run("sleep 0.3")
    [daemon] = pids_from(greedy, 1)
    stopped, modest, busy, tiny = session.wait([greedy, modest, busy, tiny], 30)
    assert stopped.state == "failed" and "over its limit of 100M" in stopped.error and is_gone(daemon)
    assert stopped.peak_memory > 100 * MIB and modest.ok
    assert busy.cpu_time >= 0.3 and 150 * MIB < busy.peak_memory < 200 * MIB
    assert tiny.cpu_time < 0.2 and tiny.peak_memory is None  # And not the worker's own size.


def test_the_private_worker_has_what_the_settings_give_it(home):
    (home / "config.toml").write_text('has = "licence=1"\n')
    refused = parts.pitasks("run", "--needs", "licence=2", "--", "true")
    assert refused.returncode and "the most is licence=1" in refused.stderr
    assert parts.pitasks("run", "--wait", "--needs", "licence", "--", "echo ran").stdout == "ran\n"
