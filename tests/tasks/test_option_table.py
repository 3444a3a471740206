"""A launch option is one row, and every front end takes it from there."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import pitasks
from pitasks.tasks import options

ROW = '    niceness: Annotated[Duration, Option("Be nice.", "Nicer", "N")]\n'
LOOK = """
import json, sys, types
table = sys.modules["pitasks.tasks.options"] = types.ModuleType("options")
exec(sys.stdin.read(), vars(table))
import msgspec, pitasks
from pitasks.cli import agent, cron, run
from pitasks.hosts.tools.table import BY_NAME
from pitasks.schedules.cron_file import CronEntry
from pitasks.tasks import launch
verbs = run.command, agent.command, cron.add
found = {verb.name: any("--niceness" in one.opts for one in verb.params) for verb in verbs}
found |= {name: BY_NAME[name].schema["properties"].get("niceness") for name in ("bg_run", "subagent")}
found["crons.json"] = msgspec.convert({"command": "true", "niceness": 5}, CronEntry).options()
try:
    launch.draft("true", {"niceness": []})
except pitasks.BadInput as error:
    found["python"] = str(error)
print(json.dumps(found))
"""


def test_a_new_row_reaches_every_front_end():
    start = "class RunOptions(LaunchOptions, total=False):\n"
    source = Path(options.__file__).read_text().replace(start, start + ROW)
    done = subprocess.run([sys.executable, "-c", LOOK], input=source, stdout=subprocess.PIPE, text=True, check=True)
    assert json.loads(done.stdout) == {
        "run": True,
        "agent": False,
        "add": True,
        "bg_run": {"description": "Nicer", "type": "string"},
        "subagent": None,
        "crons.json": {"niceness": 5},
        "python": "the option niceness is of type list; give seconds, or a str such as '5m'",
    }


@pytest.mark.parametrize("given", [{"runner": 5}, {"cwd": 5}, {"persist_session": "no"}, {"after": [["b1"]]}])
def test_a_subagents_options_are_checked_as_a_commands_are(given):
    with pytest.raises(pitasks.BadInput, match=f"the option {next(iter(given))} .* of type"):
        pitasks.Session(join=True).agent("worker", "go", **given)
