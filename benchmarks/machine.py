"""An added machine, over a real sshd on loopback: adding it, a command beside ssh's own, and coming back."""

import os
import subprocess
import tempfile
import time
from unittest import mock

import pitasks
from benchmarks.harness import median_ms, milliseconds, print_table
from tests import parts
from tests.remote.parts import machine_with, ssh_connection, wheel_folder

REPEATS = 50
BURST = 500


def over_open_ssh(big):
    ssh = ["ssh", "-S", str(big.folder / "control")]
    with subprocess.Popen([*ssh, "-M", "-N", "big"]) as connection:
        try:
            parts.until((big.folder / "control").exists, "ssh to connect")
            return median_ms(lambda: subprocess.run([*ssh, "big", "true"], check=True), REPEATS)
        finally:
            connection.kill()  # ssh can miss a SIGTERM that comes as a session closes.


def measure(big):
    def command_line():
        assert parts.pitasks("run", "--wait", "--on", "big", "--cwd", "/", "true").returncode == 0

    def in_python(on="big"):
        assert session.run("true", on=on, cwd="/").wait(60).ok

    yield (
        "`machine add`, with pip's wheels at hand",
        milliseconds(lambda: parts.pitasks("machine", "add", "big").check_returncode()),
    )
    with pitasks.Session() as session:
        yield "`true` here, from Python", median_ms(lambda: in_python("here"), REPEATS)
        yield "`true` there, from Python", median_ms(in_python, REPEATS)
        yield "`true` there, from the command line", median_ms(command_line, REPEATS // 5)
        yield "`ssh big true`, over an open connection", over_open_ssh(big)
        began = time.perf_counter()
        assert all(task.wait(60).ok for task in [session.run("true", on="big", cwd="/") for _ in range(BURST)])
        yield f"each of {BURST} at once there", (time.perf_counter() - began) * 1000 / BURST
        ssh_connection().kill()
        yield "`true` there, just after ssh is killed", milliseconds(in_python)
    parts.pitasks("down").check_returncode()
    yield "`true` there, just after `pitasks down`", milliseconds(command_line)


def main():
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PITASKS_")}
    with (
        tempfile.TemporaryDirectory(prefix="pitasks-bench-") as home,
        mock.patch.dict(os.environ, {**clean, "PITASKS_HOME": home}, clear=True),
        wheel_folder() as wheels,
        machine_with(wheels) as big,
    ):
        print_table(("", "ms"), list(measure(big)))


if __name__ == "__main__":
    main()
