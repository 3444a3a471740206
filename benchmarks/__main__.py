"""Runs every benchmark, or those that are named, each in a fresh process."""

import pkgutil
import subprocess
import sys

import benchmarks

NOT_BENCHMARKS = ("__main__", "harness", "peers")
found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name not in NOT_BENCHMARKS]
for name in sys.argv[1:] or sorted(found, key=lambda name: name != "speed"):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
