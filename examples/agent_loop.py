"""An agent loop that launches work, goes idle, and is woken by the results. Run it: python examples/agent_loop.py"""

from collections.abc import Iterator

import pitasks
from pitasks import Boundary, Submit

COMMANDS = ["sleep 0.2; echo 12 tests passed", "sleep 1; echo 2 lint errors; exit 1"]


def model(transcript: list[str]) -> Iterator[str]:
    """Stands in for a real one. It yields the commands that it wants run, and then ends its turn."""
    if len(transcript) == 1:
        yield from COMMANDS


class Agent:
    def __init__(self, session: pitasks.Session) -> None:
        self.session = session
        self.transcript: list[str] = []
        self.branch: set[str] = set()  # the ids of the messages in the transcript; a real host saves them with it
        self.turn = pitasks.TurnReader(session.tasks)
        self.is_woken = False
        self.delivery = pitasks.Delivery(session, branch=self.branch, submit=self.take)

    def answer(self, prompt: str) -> None:
        self.turn.open()
        self.append(f"user: {prompt}")
        self.run()
        while self.turn.settle() is None:
            self.delivery.poll(None)  # Idle: no model call is made until a result comes.
            if self.is_woken:
                self.run()
        self.append("agent: everything that I launched has reported")

    def run(self) -> None:
        self.is_woken = False
        with self.delivery.report() as receiver:
            receiver.run_started()
        self.ask(Boundary.RUN_START)
        while True:
            for command in model(self.transcript):
                task = self.session.run(command, tool_call_id="call")
                self.append(f"agent: launched {task.id}: {command}")
                self.turn.observe()
                self.ask(Boundary.TURN_END)
            if not self.ask(Boundary.RUN_END):
                break
        with self.delivery.report() as receiver:
            receiver.run_ended()

    def ask(self, at: Boundary) -> bool:
        """Takes what was held for this point. Returns whether the model must be called for it."""
        offer = self.delivery.boundary(at)
        if offer:
            self.place(offer)
        return bool(offer and offer.wake)

    def take(self, offer: Submit) -> bool:
        """Called while the agent is idle."""
        self.place(offer)
        self.is_woken |= offer.wake
        return True

    def place(self, offer: Submit) -> None:
        for message in offer.messages:
            self.append(message.text)
            self.branch.add(message.id)
            self.turn.placed(message.type, message.details, message.text)
        with self.delivery.report() as receiver:
            receiver.shown(self.branch)  # Only now are they acknowledged.

    def append(self, entry: str) -> None:
        self.transcript.append(entry)
        print(entry)


if __name__ == "__main__":
    with pitasks.Session() as session:
        agent = Agent(session)
        with agent.delivery:
            agent.answer("Check the project")
