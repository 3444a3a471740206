"""The job of the Python peers."""

import subprocess


def run(argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout
