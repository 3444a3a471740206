"""Files that come back from a workspace and go on to the next, and what a result says of them."""

import asyncio
import hashlib
import json
import os
import sys

import msgspec
import pytest

import pitasks
from pitasks.broker import shelf as in_redis
from pitasks.broker.streams import WorkerAway
from pitasks.hosts.rules import HostRules, Ruling
from pitasks.hosts.tools.calls import Call
from pitasks.hosts.tools.table import call_tool
from pitasks.records import limits
from pitasks.records.sandbox import Sandbox
from pitasks.workspaces import shelf
from pitasks.workspaces.outputs import junit, keeping, manifest
from pitasks.workspaces.outputs.manifest import Output
from tests.parts import pitasks as command
from tests.parts import until
from tests.schedules.parts import make_due
from tests.workspaces.repos import ODD_NAMES, contents, git_state, sh

MIB = 1 << 20
BUILD = "mkdir -p dist/sub; echo wheel > dist/a.whl; echo run > dist/sub/run; chmod +x dist/sub/run; ln -s a.whl dist/l"


@pytest.fixture
def repo(repo):
    sh(repo, "printf 'dist/\\n*.xml\\n' > .gitignore; seq 20 > long; git add -A; git commit -qm second")
    return repo


def ended(launcher, repo, line, **options):
    task = launcher.run(line, cwd=repo, **{"workspace": True, **options})
    task.wait(60)
    return task


def test_outputs_come_back_from_a_failed_task_and_overwrite_no_later_edit(launcher, machine, repo, tmp_path):
    far = machine("far")
    first = ended(launcher, repo, f"{BUILD}; echo 1 > c.xml; exit 3", on="pool", output=["dist", "*.xml"])
    result = first.result()
    assert (result.exit_code, result.outputs) == (3, ["c.xml", "dist/a.whl", "dist/l", "dist/sub/run"])
    assert f"`pitasks get {first.id}` fetches 4 outputs" in result.note
    (repo / "pitasks.toml").write_text('outputs = ["*.xml"]')
    second = ended(launcher, repo, "find . -name '*.xml' -o -name '*.whl'; echo 2 > c.xml", on="pool")
    assert (second.result().output, second.outputs()) == ("", {"c.xml": 2})
    (repo / "pitasks.toml").unlink()
    unasked = ended(launcher, repo, "mkdir -p dist; touch dist/old.whl old.xml", on="pool")
    assert unasked.result().note.endswith("no files changed; it made the ignored 'old.xml', which --output would keep")
    assert "no file matched" in ended(launcher, repo, "true", on="pool", output="dist").result().note
    far.close()

    assert command("get", first.id, "sub", cwd=repo).returncode == 2
    assert command("get", first.id, cwd=repo).stdout == "c.xml\ndist/a.whl\ndist/l\ndist/sub/run\n"
    assert contents(repo / "dist") == {"a.whl": (b"wheel\n", False), "l": "a.whl", "sub/run": (b"run\n", True)}
    assert first.get("*.whl", cwd=repo / "dist") == [repo / "dist/a.whl"]
    (repo / "c.xml").write_text("mine")
    (repo / "dist/a.whl").unlink()
    with pytest.raises(pitasks.Refused, match=r"'c\.xml' changed here since the launch"):
        first.get(cwd=repo)
    assert ((repo / "c.xml").read_text(), (repo / "dist/a.whl").exists()) == ("mine", False)
    assert asyncio.run(second.aio.get(to=tmp_path / "new/folder")) == [tmp_path / "new/folder/c.xml"]
    assert (tmp_path / "new/folder/c.xml").read_text() == "2\n"

    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/dist").symlink_to(tmp_path / "new")
    with pytest.raises(pitasks.Refused, match="in the way"):
        first.get(to=tmp_path / "linked")
    assert os.listdir(tmp_path / "new") == ["folder"]


def test_a_task_goes_on_from_another_on_any_worker_and_large_outputs_wait_on_disk(launcher, machine, repo, server):
    one, _ = machine("one"), machine("two")
    line = f"{BUILD}; head -c {20 * MIB} /dev/urandom > dist/big; sha256sum dist/big; echo A >> a.txt; rm b.txt"
    first = launcher.run(line, cwd=repo, workspace=True, on="one", output="dist")
    (repo / "later").write_text("made after the launch")
    look = "sha256sum dist/big; cat a.txt; ls; dist/sub/run 2>&-; echo B >> a.txt"
    second = launcher.run(look, cwd=repo, from_=first, on="two")
    third = ended(launcher, repo, "cat a.txt dist/l", from_=second.id[:8], on="one")
    summed = first.result().output
    assert second.result().output == f"{summed}one\nA\na.txt\ndist\nlong\n"
    assert (third.result().output, third.patch()) == ("one\nA\nB\nwheel\n", b"")
    assert ended(launcher, repo, "cat a.txt b.txt; find dist ! -type d", on="two").result().output == "one\ntwo\n"
    assert (first.apply(repo), second.apply(repo)) == ({"a.txt": "M", "b.txt": "D"}, {"a.txt": "M"})

    loose = ended(launcher, repo, f"truncate -s {9 * MIB} large; touch small", on="two", output=["large", "small"])
    assert (list(loose.outputs()), loose.apply(repo)) == (["large", "small"], {"small": "A"})
    assert "on the disk of one" in first.result().note
    assert server.call("MEMORY", "USAGE", f"pitasks:patch:{first.id}", "SAMPLES", 0) < MIB
    [big] = first.get("dist/big", cwd=repo)
    assert hashlib.sha256(big.read_bytes()).hexdigest() == summed[:64]
    one.close()
    with pytest.raises(WorkerAway, match=r"worker on one.* is away, and its disk has the outputs"):
        first.get(cwd=repo)
    assert "is away" in ended(launcher, repo, "true", from_=first, on="two").result().error
    assert first.outputs()["dist/big"] == 20 * MIB
    with pytest.raises(pitasks.BadInput, match="has no workspace"):
        launcher.run("true", cwd=repo, from_=launcher.run("true", on="two"))


def test_outputs_outlive_a_killed_worker(server, start_worker, repo):
    worker = start_worker()
    task = pitasks.Session(join=True).run(f"{BUILD}; echo up; sleep 600", cwd=repo, workspace=True, output="*.whl")
    until(lambda: task.result().output)
    worker.loop.kill()
    assert task.wait(60).state == "lost"
    start_worker()
    until(lambda: server.call("HEXISTS", f"pitasks:patch:{task.id}", "summary"))
    assert [path.read_text() for path in task.get(cwd=repo)] == ["wheel\n"]


def test_redis_holds_no_more_than_its_budget_and_drops_nothing_for_room(launcher, machine, repo, server):
    def put(task_id, size):
        return in_redis.put(launcher.broker, task_id, "patch", size, [b"x"] * -(-size // MIB))

    assert [put(f"b{number}", 36 * MIB) for number in range(4)] == [True, True, False, False]
    assert put("b1", 60 * MIB)
    assert [put(f"small{number}", MIB) for number in range(33)] == [True] * 32 + [False]
    machine("far")
    task = ended(launcher, repo, "echo new > new; git add new; git commit -qm Mine", on="pool", output="new")
    assert sorted(server.call("HKEYS", f"pitasks:patch:{task.id}")) == [b"summary", b"unapplied"]
    assert task.apply(repo) == task.apply(repo, branch="theirs") == {"new": "A"}
    assert task.outputs() == {"new": 4}
    server.call("ZADD", "pitasks:shelved", 0, "b0 ")
    assert put("b5", MIB)


def test_past_a_limit_the_largest_are_named_and_the_rest_kept(launcher, copy_of, repo, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUTS_BYTES", 2 * MIB)
    keeping.expect(copy := copy_of(repo), ["dist"], ["dist/node_modules"])
    sh(copy.path, "mkdir -p dist/node_modules; cd dist; touch node_modules/x; mkfifo pipe; truncate -s 1T huge")
    for name in ODD_NAMES:
        (copy.path / "dist" / name).write_bytes(os.fsencode(name) * 9000)
    kept = keeping.keep(launcher.broker, copy)
    listed = manifest.read(launcher.broker, copy.task_id)
    assert kept.refused == ["dist/huge"]
    back = {one.name: b"".join(content) for one, content in manifest.contents(launcher.broker, copy.task_id, listed)}
    assert back == {f"dist/{name}": os.fsencode(name) * 9000 for name in ODD_NAMES}


@pytest.mark.parametrize("names", [["../x"], ["/x"], ["a/.Git/config"], ["a", "A/b"]])
def test_a_list_of_outputs_names_nothing_outside_its_folder(launcher, names):
    with shelf.writing("b1", "manifest") as file:
        file.write(msgspec.msgpack.encode([Output(name.encode(), 0o120777, 0, 0, b"") for name in names]))
    with pytest.raises(pitasks.PitasksError, match="not a path inside"):
        manifest.read(launcher.broker, "b1")
    shelf.drop_expired(shelf.folder(), seconds=-1)
    assert os.listdir(shelf.folder()) == []


def test_conflicts_are_marked_commits_make_a_branch_and_ps_shows_what_is_unapplied(server, machine, repo):
    machine("far")
    (repo / "mine").write_text("uncommitted")
    line = """sed -i.old 's/^2$/task/; s/^20$/end/' long; rm long.old; git commit -qam 'Edit long' -m 'And why.'
        echo task > both; git add both; git commit -qm 'Add both'; rm b.txt; echo loose > loose"""
    task_id = command("run", "--workspace", "--on", "pool", line, cwd=repo).stdout.strip()
    command("wait", task_id, cwd=repo)
    assert "unapplied" in command("ps", cwd=repo).stdout
    sh(repo, "sed -i.old 's/^2$/mine/' long; rm long.old; echo mine > both; echo more >> b.txt")
    before = contents(repo), git_state(repo)[0]
    assert "--3way" in command("apply", task_id, cwd=repo).stderr
    assert json.loads(command("ps", "--json", cwd=repo).stdout)[0]["unapplied"]

    assert command("apply", task_id, "--branch", "work", cwd=repo).stdout == "D b.txt\nA both\nM long\nA loose\n"
    subjects = f"Changes that task {task_id} left uncommitted\nAdd both\nEdit long\n"
    assert sh(repo, "git fsck 2>&1 >/dev/null; git log --format=%s HEAD..work") == subjects
    assert sh(repo, "git log -1 --format=%an:%b work~2; git show work:loose") == "Tester:And why.\n\nloose\n"
    assert (contents(repo), git_state(repo)[0]) == before
    assert "already a branch" in command("apply", task_id, "--branch", "work", cwd=repo).stderr
    assert "unapplied" not in command("ps", cwd=repo).stdout

    marked = command("apply", task_id, "--3way", cwd=repo)
    assert (marked.returncode, marked.stdout) == (1, "U b.txt\nU both\nU long\nA loose\n")
    assert (repo / "both").read_text() == "<<<<<<< yours\nmine\n=======\ntask\n>>>>>>> task\n"
    assert (repo / "long").read_text().startswith("1\n<<<<<<< yours\nmine\n=======\ntask\n>>>>>>> task\n3\n")
    assert ((repo / "long").read_text()[-7:], (repo / "b.txt").read_text()) == ("19\nend\n", "two\nmore\n")


def test_a_result_counts_its_tests_and_names_the_files_changed_since(launcher, start_worker, repo):
    start_worker()
    tests = "def test_good(): pass\ndef test_bad(): assert 0\ndef test_left(): __import__('pytest').skip()"
    (repo / "test_it.py").write_text(tests)
    sh(repo, "echo '<testsuite><testcase/></testsuite>' > fixture.xml; git add -f fixture.xml")
    argv = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", "--junitxml=report.xml"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    task = launcher.run(argv, cwd=repo, workspace=True, output="*.xml", env=env)
    other = launcher.run("true", cwd=repo, workspace=True)
    assert other.wait(60).changed_since is None
    sh(repo, "echo edit > a.txt; rm b.txt; touch new long ignored.xml")
    until(task.done)
    waited = launcher.run("true", cwd=repo, workspace=True)
    (repo / "new").chmod(0o755)
    assert waited.wait(60).changed_since == ["new"]
    [message] = [one for one in launcher.messages(timeout=0) if one.task_id == task.id]
    assert 'tests: 1 passed, 1 skipped, 1 failed ("test_it.test_bad")' in message.text
    assert 'it ran without your later changes to "a.txt", "b.txt", "new"' in message.text


def test_a_held_result_names_edits_up_to_its_delivery_and_every_kind_of_launch_keeps_outputs(
    launcher, start_worker, repo, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (agents := tmp_path / ".pi/agent/agents").mkdir(parents=True)
    (agents / "copier.md").write_text("---\nname: copier\ncommand: cp a.xml b.xml\n---\nCopy.")
    start_worker()
    first = launcher.run("echo made > a.xml", cwd=repo, workspace=True, output="*.xml")
    with pitasks.Delivery(launcher, branch=set()) as delivery:
        assert delivery.poll(60) == 1
        (repo / "a.txt").write_text("edited while it was held")
        assert 'later changes to "a.txt"' in delivery.boundary(pitasks.Boundary.RUN_START).messages[0].text

    subagent = launcher.agent("copier", "go", cwd=repo, from_=first, output="b.xml")
    several = launcher.map("cp a.xml {}.xml", ["x", "y"], cwd=repo, from_=first, output="[xy].xml")
    schedule = launcher.schedules.add("echo made > s.xml", every="1h", cwd=str(repo), workspace=True, output=["*.xml"])
    make_due(launcher.broker, schedule.id)
    fired = launcher.task(until(lambda: [one for one in launcher.tasks() if "s.xml" in one.name])[0].id)
    assert all(result.ok for result in launcher.wait([subagent, several, fired], 60))
    got = [path for task in (subagent, several.item(2), fired) for path in task.get(cwd=repo)]
    assert {path.name: path.read_text() for path in got} == dict.fromkeys(["b.xml", "y.xml", "s.xml"], "made\n")


def test_only_whole_junit_reports_are_counted(tmp_path):
    case = '<testcase classname="c" name="é"><error/></testcase>'
    report = f'<testsuites tests="9"><testsuite><testsuite>{case * 30}</testsuite></testsuite></testsuites>'
    for name, content in {
        "a": report.encode("utf-16"),
        "b": report.encode()[:-9],
        "c": b"<coverage/>",
        "d": b"",
    }.items():
        (tmp_path / f"{name}.xml").write_bytes(content)
    counts = junit.count(tmp_path.glob("*.xml"))
    assert (counts.passed, counts.failed, counts.failures) == (0, 30, ["c.é"] * 20)
    assert junit.count(tmp_path.glob("[bcd].xml")) is None


def test_what_a_model_takes_is_held_to_its_hosts_rules_and_sandbox(launcher, start_worker, repo, tmp_path):
    start_worker()

    def use(tool, rules=None, **arguments):
        return call_tool(
            tool, arguments, Call(session=launcher, cwd=str(repo), id="c", rules=rules or HostRules())
        ).text

    class Boxed(HostRules):
        def sandbox(self):
            return Sandbox(writable=(str(repo),), read_only=(str(repo / "a.txt"),))

    class Forbidding(HostRules):
        def on_command(self, line, *, unsandboxed):
            return Ruling("deny", line)

    text = use("bg_run", command=f"{BUILD}; echo new > a.txt", name="it", workspace=True, output="*.whl", wait=True)
    assert "bg_take with `get` (and any `paths`, `to`) fetches 1 output" in text
    assert "new\nwheel" in use("bg_run", command="cat a.txt dist/a.whl", wait=True, **{"from": "it"})
    before = contents(tmp_path / "my project")
    assert "sandbox does not let you write" in use("bg_take", Boxed(), id="it", action="apply")
    assert "sandbox does not let you write" in use("bg_take", Boxed(), id="it", action="get", to="../out")
    assert "from a sandbox" in use("bg_take", Boxed(), id="it", action="apply", branch="b")
    assert "nobody is here to confirm" in use("bg_take", id="it", action="get", to=".git/hooks")
    for action in ("apply", "get"):
        assert f"forbid this command: pitasks {action} b" in use("bg_take", Forbidding(), id="it", action=action)
    assert (contents(repo), (tmp_path / "out").exists()) == (before, False)
    assert "dist/a.whl" in use("bg_take", Boxed(), id="it", action="get")
    assert "M a.txt" in use("bg_take", id="it", action="apply")
    assert ((repo / "a.txt").read_text(), (repo / "dist/a.whl").read_text()) == ("new\n", "wheel\n")
