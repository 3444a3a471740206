"""Tasks and model calls that end when a test says so."""

import threading

import pitasks
from tests.hosts.script import Call
from tests.parts import until


class Gated:
    """A command that prints `word` once it is let go."""

    def __init__(self, programs, word="kiwi"):
        self._gate = programs.tmp / f"gate-{word}"
        self.word = word
        # Its own text does not hold the word, so that the word is found only in its result.
        self.command = f"until [ -e {programs.tmp}/gate-{word[0]}''{word[1:]} ]; do sleep 0.02; done; "
        self.command += f"echo {word[0]}''{word[1:]}"

    def call(self, **options):
        return Call("bg_run", {"command": self.command, "name": "job", **options})

    def release(self):
        self._gate.touch()


class Stall:
    """A model call that stays open until `resume`."""

    def __init__(self, then="done"):
        self._then, self._reached, self._resumed = then, threading.Event(), threading.Event()

    def __call__(self, request):
        self._reached.set()
        self._resumed.wait(60)
        return self._then

    def reached(self):
        assert self._reached.wait(60), "the model was not called"

    def resume(self):
        self._resumed.set()


def view(pi):
    """pi's session, as an onlooker sees it."""
    return pitasks.Session(pi.session_id(), join=True)


def all_terminal(session):
    until(lambda: all(task.status == "terminal" for task in session.tasks()), "every task to be terminal")


def held(session, count=1):
    until(lambda: [one.state for one in session.mailbox.entries()] == ["held"] * count, "the bridge to hold it")


def landed_once(pi, model):
    session = view(pi)
    all_terminal(session)
    assert pi.results() == [task.id for task in session.tasks()]
    assert model.requests[-1].text.count("kiwi") == 1
