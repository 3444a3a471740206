"""A blocking wait. It reserves each result's message, so that its own reply is the only delivery."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import msgspec

from pitasks.broker import mail, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.requests import Request, batches, each
from pitasks.broker.reservations import WORDS_AT_ONCE, Deadline, Reservation, process_here, signature
from pitasks.broker.sessions import Caller
from pitasks.broker.stored import WaitMode
from pitasks.records.durations import format_duration
from pitasks.records.errors import BrokerDown, BrokerError, SessionEnded
from pitasks.records.results import Result, decode_result
from pitasks.records.text import one_line
from pitasks.relay.mailbox import ack_commands
from pitasks.relay.messages import Envelope, Message, as_delivered, decode_message, unwrapped

Mode = WaitMode
_MANY, _GATHER_SECONDS = 32, 0.005


def results_among(words: Iterable[bytes]) -> list[Result]:
    """A wake-up is a result, or a plain word such as `ping`. One that tells of an unreachable task is logged."""
    results = []
    for word in words:
        if word.startswith(b"["):
            results.append(decode_result(word))
        elif word.startswith(b"unreachable "):
            _say_unreachable(word)
    return results


@lru_cache(maxsize=64)  # So it is said once, however many waits hear it.
def _say_unreachable(word: bytes) -> None:
    import logging

    host = one_line(word.decode(errors="replace").split(" ", 2)[2])
    said = (
        "pitasks: still waiting; the task on %s is unreachable until its worker is back, or `kill --force` gives it up"
    )
    logging.getLogger("pitasks").warning(said, host)


class Waiting(contextlib.AbstractContextManager["Waiting"]):
    """Use it in a `with`: what is not acknowledged by the end is released, and arrives as a message after all.

    With `posts_acks` it does not wait for an ACK's reply: see `Broker.post`.
    """

    def __init__(
        self,
        broker: Broker,
        caller: Caller,
        ids: Iterable[str],
        mode: Mode = "take",
        *,
        pingable: bool = False,
        posts_acks: bool = False,
        prefix: str = "",
    ) -> None:
        self.pending = dict.fromkeys(ids)
        # Results that this wait has reserved.
        self.reserved: set[str] = set()
        # Results that the host already has as a message. A model's wait should only point to these.
        self.submitted: set[str] = set()
        # Results that another reader delivers: it had them first, or took them while this process slept.
        self._taken: set[str] = set()
        # For each task at whose watch lines this wait has ended: their message's id, and its text.
        self.watched: dict[str, tuple[str, str]] = {}
        self.was_pinged = False
        # Some task has been unreachable, and may still be.
        self.met_silence = False
        self._caller, self._mode, self._pingable = caller, mode, pingable
        self._reservation = Reservation(broker, caller.session, prefix)
        self.posts_acks = posts_acks
        self._arrived: list[Result] = []
        self._is_registered = False
        self._is_interrupted = False
        self._may_have_more = False

    def poll(self, seconds: float | None, last: Sequence[Request[object]] = ()) -> list[Result]:
        """The results that arrive within one short wait. The first call makes the reservations."""
        first = [] if self._is_registered else self._registration(list(self.pending))
        replies, words, self._is_registered = self._reservation.listen(first, seconds, last)
        self._note(replies)
        self._may_have_more = len(words) == WORDS_AT_ONCE
        self.was_pinged |= b"ping" in words
        self.met_silence |= any(word.startswith(b"unreachable ") for word in words)
        arrived, self._arrived = self._arrived, []
        for result in results_among(words):
            if self.pending.pop(result.id, False) is None:
                arrived.append(as_delivered(result))
        if self._mode.endswith("watch"):
            arrived += filter(None, map(self._at_watch_lines, words))
        return arrived

    def looks(self, task_id: str) -> Iterator[tasks.Details]:
        """A task's details at each wake-up, or after a short wait, in one round trip each. It never ends."""
        while True:
            seen: list[tasks.Details] = []
            self._arrived = self.poll(None if self.pending else 0.1, [tasks.looking_at(task_id).then(seen.append)])
            yield from seen

    def _at_watch_lines(self, word: bytes) -> Result | None:
        """The result so far, with those lines as its output."""
        if not word.startswith(b"watch\n"):
            return None
        _, message_id, stored, envelope = word.split(b"\n", 3)
        result, text = decode_result(stored), msgspec.json.decode(envelope, type=Envelope).text
        if self.pending.pop(result.id, False) is not None:
            return None
        self.watched[result.id], result.output = (message_id.decode(), text), unwrapped(text) + "\n"
        return result

    def _registration(self, ids: Sequence[str]) -> list[Request[mail.Registered]]:
        return [
            mail.wait(
                caller=self._caller,
                token=self._reservation.token,
                wanted=self._mode,
                pingable=self._pingable,
                signature=signature() if self._mode.startswith("take") else None,
                waiter=os.environ.get("PITASKS_TASK"),
                ids=batch,
            )
            for batch in batches(ids)
        ]

    def _note(self, replies: list[mail.Registered]) -> None:
        for reply in replies:
            self.reserved.update(reply.reserved)
            self.submitted.update(reply.submitted)
            self._taken |= self.reserved & self.submitted
            for task_id, signed in reply.being_read:
                if not ((process := process_here(signed)) and process.is_proven_dead()):
                    self._taken.add(task_id)
            self.reserved -= self._taken

    def not_taken(self, results: Iterable[Result], *, only_owed: bool = False) -> list[Result]:
        """Call just before delivering: the results that no other reader has delivered in this wait's place.

        `only_owed` is for a wait that named no task, and also leaves out what was delivered before it began.
        """
        results = list(results)
        if self._reservation.may_have_lapsed and (ids := [one.id for one in results if one.id in self.reserved]):
            with contextlib.suppress(BrokerError):  # Better twice than never.
                self._note(self._reservation.broker.run(each(self._registration(ids))))
        return [one for one in results if not (one.id in self._taken or (only_owed and one.id in self.submitted))]

    def reserve(self) -> bool:
        """Makes the reservations now, ahead of `results`. False if an outage may have got in the way."""
        self._is_registered = False
        self._arrived = self.poll(0)
        return self._is_registered

    def results(self, timeout: float | None = None) -> Iterator[Result]:
        """Each result as it comes. Raises `TimeoutError`; ends early at a ping or an `interrupt`."""
        for arrived in self.rounds(timeout):
            yield from arrived

    def all_results(self, timeout: float | None = None) -> dict[str, Result]:
        """By id, for a caller that can use none of them until it has the last."""
        results: dict[str, Result] = {}
        for arrived in self.rounds(timeout):
            results |= {result.id: result for result in arrived}
            if len(self.pending) >= _MANY and not self._may_have_more:
                time.sleep(_GATHER_SECONDS)  # Results then come several to a round trip.
        return results

    def rounds(self, timeout: float | None = None) -> Iterator[list[Result]]:
        """Like `results`, with those that came together in one list."""
        deadline = Deadline(timeout)
        if self._arrived:
            arrived, self._arrived = self._arrived, []
            yield arrived
        while self.pending and not (self.was_pinged or self._is_interrupted):
            seconds = deadline.left()
            if arrived := self.poll(seconds):
                yield arrived
            if seconds == 0 and self.pending and not self._may_have_more:
                count = len(self.pending)
                which = f"task {next(iter(self.pending))} has" if count == 1 else f"{count} tasks have"
                raise TimeoutError(f"{which} not ended after {format_duration(timeout or 0)}; nothing was stopped")

    def interrupt(self) -> None:
        """Ends `results`, from another thread."""
        self._is_interrupted = True
        self._reservation.wake()

    def hand_over(self, results: Iterable[Result]) -> list[Message]:
        """For `Delivery.replied`, in place of `ack`: marks as submitted the messages that the reply stands for."""
        ids, token = self.message_ids(results), self._reservation.token
        asked = each(mail.submit_by_wait(caller=self._caller, token=token, ids=batch) for batch in batches(ids))
        return [decode_message(one) for page in self._reservation.broker.run(asked) for one in page] if ids else []

    def message_ids(self, results: Iterable[Result]) -> list[str]:
        """The messages that this wait has reserved for these results."""
        return [
            self.watched[one.id][0] if one.id in self.watched else f"{'result' if one.outcome else 'ready'}-{one.id}"
            for one in results
            if one.id in self.reserved
        ]

    def ack(self, results: Iterable[Result], post: bool = False) -> None:
        """Call once the results are in the conversation. Those that this wait only looked at are left alone."""
        self._acknowledge(results, release=False, post=post or self.posts_acks)

    def close(self, placed: Iterable[Result] = ()) -> None:
        """Acknowledges `placed` and releases the rest, in one round trip. Closing again sends nothing."""
        self._acknowledge(placed, release=True, post=self.posts_acks)

    def _acknowledge(self, results: Iterable[Result], *, release: bool, post: bool) -> None:
        placed = [result for result in results if result.id in self.reserved]
        broker, commands = self._reservation.broker, ack_commands(self._caller, self.message_ids(placed), "waited")
        for result in placed:
            result.status = "terminal" if result.outcome else result.status
        while True:
            try:
                if release:
                    self._reservation.release(commands, post=post)
                elif commands:
                    (broker.post if post else broker.run)(each(commands))
                return
            except SessionEnded:  # The mailbox went with the incarnation, so there is nothing to acknowledge.
                return
            except BrokerDown:  # Giving up would deliver the result a second time.
                continue

    def __exit__(self, *exception: object) -> None:
        self._reservation.release()
