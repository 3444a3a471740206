"""Whether a result shows the cause of a failure that is in the middle of a long log, and in how many tokens.

Each log is made by a real tool, on a generated project with one fault. The text that counts as its cause is
model-labelled. Tokens are OpenAI's o200k.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import msgspec

import pitasks
from benchmarks.causes.projects import LONG_SUCCESSES, TRIED_AFTERWARDS, TUNED_ON
from benchmarks.harness import print_table, scratch_server
from pitasks.relay.messages import result_text
from tests.parts import BIN, Worker

PACKAGES = ("js-tiktoken", "typescript@5", "mocha@10", "eslint@8", "jest@29")
COUNT = """const tokenizer = require("js-tiktoken").getEncoding("o200k_base");
console.log(tokenizer.encode(require("fs").readFileSync(0, "utf8")).length)"""


def tokens(text, tools):
    return json.loads(subprocess.run(["node", "-e", COUNT], input=text, cwd=tools, text=True, stdout=-1).stdout)


def measure(session, tools, make):
    folder = Path(tempfile.mkdtemp(dir=tools))
    line, cause = make(folder)
    path = f"{tools}/node_modules/.bin:{BIN}:{os.environ['PATH']}"
    if not shutil.which(line.split()[0], path=path):
        return [make.__name__, "not installed", *[None] * 5]
    task = session.run(line, cwd=folder, env={"PATH": path})
    result, lines = task.wait(600), task.logs().split("\n")
    assert result.ok == (cause is None) and len(lines) > 2000, (make.__name__, len(lines), result)
    place = cause and next(number for number, text in enumerate(lines, 1) if cause in text)
    texts = result_text(result), result_text(msgspec.structs.replace(result, highlights=None))
    figures = [figure for text in texts for figure in (cause and ("no", "yes")[cause in text], tokens(text, tools))]
    return [make.__name__, len(lines), place, *figures]


def main():
    with tempfile.TemporaryDirectory() as tools, scratch_server() as server, Worker(server.url):
        subprocess.run(["npm", "install", "--silent", "--prefix", tools, *PACKAGES], check=True)
        with pitasks.Session() as session:
            groups = {"tuned on": TUNED_ON, "tried afterwards": TRIED_AFTERWARDS, "successes": LONG_SUCCESSES}
            for title, makers in groups.items():
                header = [title, "lines", "cause at", "shown", "tokens", "shown by both ends", "their tokens"]
                print_table(header, [measure(session, tools, make) for make in makers])
