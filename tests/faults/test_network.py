"""Two agents and two workers on four machines, through a partition and its healing."""

import contextlib

import pytest

from pitasks.broker import tasks
from tests.faults.helpers import needs, refusal, wrapped_server
from tests.faults.network import HUB_ADDRESS, Agent, Network
from tests.parts import Server, Worker, until

pytestmark = needs("unshare", "-rn", "ip", "link", "add", "type", "veth")


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def network(home, cleanup):
    return Network(home, cleanup)


def hub_server(network, folder, **options):
    """The test itself looks in through its unix socket."""
    program = wrapped_server(folder, network.hub.prefix)
    return Server("--port", 6379, "--bind", HUB_ADDRESS, "--protected-mode", "no", program=program, **options)


def test_agents_launch_follow_kill_and_mail_across_a_partition(network, cleanup, tmp_path, new_job):
    server = cleanup.enter_context(hub_server(network, tmp_path, password="kiwi"))
    url = f"redis://:kiwi@{HUB_ADDRESS}"
    patient, hasty = network.add("patient"), network.add("hasty")
    for node, lease in ((patient, "10m"), (hasty, 4)):
        cleanup.enter_context(Worker(url, "--lease", lease, env=node.env, prefix=node.prefix, broker=server.broker))
    ann, bob = (cleanup.enter_context(contextlib.closing(Agent(network.add(name), url))) for name in ("ann", "bob"))
    assert (ann("session.id"), bob("session.id")) == ("ann", "bob")

    def result(task_id):
        return tasks.look_at(server.broker, task_id).result

    # While the network is whole.
    first = new_job()
    first_id = ann.launch(first, "hasty")
    assert bob(f"next(session.task({first_id!r}).follow())") == "started\n"
    assert bob(f"session.task({first_id!r}).kill()")
    heard = ann("hear()")
    assert heard["task"] == first_id and "Killed by user" in heard["text"] and "hasty" in heard["text"]
    assert first.is_gone
    ann("session.send('bob', 'before').id")
    assert "before" in bob("hear()")["text"]

    # Ann and both workers are cut off, until the one with the short lease has been given up.
    finishes, killed, given_up = new_job(), new_job(), new_job()
    ids = [ann.launch(finishes, "patient"), bob.launch(killed, "patient"), bob.launch(given_up, "hasty")]
    ann(f"next(following := session.task({ids[0]!r}).follow())")
    network.unplug(ann.node, patient, hasty)
    assert ann("session.run('echo never', on='patient').id") == "BrokerDown"
    ann.begin("''.join(following)")
    finishes.release()
    assert bob(f"session.task({ids[1]!r}).kill()")
    queued = bob("session.run('echo queued', on='default').id")
    bob("session.send('ann', 'during').id")
    heard = bob("hear()")
    assert (heard["task"], result(ids[2]).state) == (ids[2], "lost")
    assert [result(one).state for one in (*ids[:2], queued)] == ["running", "running", "queued"]
    assert killed.is_running and given_up.is_running

    network.plug_in(ann.node, patient, hasty)
    assert ann.answer() == "ended\n"
    mail, finished = ann("hear()"), ann("hear()")
    assert "during" in mail["text"] and finished["task"] == ids[0]
    assert {bob("hear()")["task"], bob("hear()")["task"]} == {ids[1], queued}
    until(lambda: given_up.is_gone, "the worker that came back to stop its task")
    assert [result(one).state for one in (*ids, queued)] == ["completed", "killed", "lost", "completed"]
    assert ann("session.run('true', on='hasty').wait(30).host") == "hasty"
    assert (ann("hear(0)"), bob("hear(0)")) == (None, None)
    assert ann("len(session.tasks())") == 3
    assert [job.runs for job in (first, finishes, killed, given_up)] == [1] * 4 and killed.is_gone


def test_a_worker_refuses_a_redis_across_the_network_that_has_no_password(network, tmp_path):
    with hub_server(network, tmp_path):
        assert "reachable beyond loopback" in refusal(f"redis://{HUB_ADDRESS}", prefix=network.add("far").prefix)
