"""Joins a receiver to its session's mailbox and to a host's callbacks."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, Self

from pitasks.broker.requests import PING
from pitasks.broker.reservations import Deadline
from pitasks.records.errors import BrokerError, SessionEnded
from pitasks.records.results import Goal, Result
from pitasks.relay.actions import Ack, Boundary, Route, Store, Submit, Wake
from pitasks.relay.mailbox import Mailbox
from pitasks.relay.messages import as_delivered, result_text
from pitasks.relay.receiver import Owner, Receiver
from pitasks.relay.waiting import Waiting

# How soon the thread tries a failed write again.
_RETRY_SECONDS = 1.0
log = logging.getLogger("pitasks.relay")


class HasMailbox(Protocol):
    mailbox: Mailbox


class Delivery(AbstractContextManager["Delivery"]):
    """Puts a session's messages into a host's conversation, once each. Safe to share between threads.

    `submit` gives the host messages by one of `routes`. It returns True if the host took them, False if it did not,
    or None if the host will answer later through `report`. `owner` judges goals, and `wake` is its wake.
    Callbacks run under this object's lock. For the other arguments, see `Receiver`.

    An outage raises nothing: it is logged, and what could not be written is tried again at the next call.
    Once the session has been replaced, calls raise `SessionEnded`.
    """

    def __init__(
        self,
        session: HasMailbox,
        *,
        branch: Container[str],
        submit: Callable[[Submit], bool | None] | None = None,
        routes: Collection[Route] = (Route.IDLE,),
        busy: bool = False,
        owner: Owner | None = None,
        wake: Callable[[Goal], object] | None = None,
    ) -> None:
        self._mailbox = session.mailbox
        self._reader = session.mailbox.reader(receiver=True)
        self._receiver = Receiver(branch, routes=routes if submit else (), busy=busy, owner=owner)
        self._submit, self._wake = submit, wake
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._has_recovered = self._is_closed = self._is_failing = False

    def poll(self, block: float | None = 0, *, again: bool = False) -> int:
        """Claims messages, waiting up to `block` seconds for one, and acts on them. Returns how many it claimed.

        The first call also takes over what earlier receivers left. `again` repeats that.
        """
        deadline = Deadline(block)
        while True:
            with self._lock:
                count = self._claim(again)
                self._act()
            if count or self._is_closed or not self._listen(deadline):
                return count
            again = False

    @contextmanager
    def report(self) -> Iterator[Receiver]:
        """Tell the receiver what the host saw. What follows from it is done at the end of the block."""
        with self._lock:
            yield self._receiver
            self._act()

    def boundary(self, at: Boundary, room: int | None = None, *, answer_later: bool = False) -> Submit | None:
        """What the host must append at this boundary, if anything, within `room` characters.

        It counts as accepted, unless the host will `answer_later` through `report`.
        """
        with self._lock:
            self._claim(again=False)
            offer = self._act(at, room)
            if offer and not answer_later:
                self._receiver.accepted(offer.ids)
            return offer

    def replied(self, waiting: Waiting, results: Iterable[Result]) -> list[str]:
        """A wait is about to return `results`. Returns the ids of the messages that its reply stands in for.

        Record them in the reply's entry: they are acknowledged when they show on the branch, and sent as messages
        after all if the reply is lost. Results in `waiting.submitted` are left out, and should only be pointed to.
        """
        results = list(results)
        # In an outage the entry alone must do: a message that is on the branch is never submitted.
        ids = waiting.message_ids(results)
        with self.report() as receiver, self._through_outage():
            messages = waiting.hand_over(results)
            receiver.replied(messages)
            ids = [message.id for message in messages]
        return ids

    def start(self) -> Self:
        """Polls on a thread until `close`, or until the session is replaced."""
        self._thread = threading.Thread(target=self._keep_polling, name="pitasks-delivery", daemon=True)
        self._thread.start()
        return self

    def close(self) -> None:
        """Stops receiving. What is not acknowledged stays in the mailbox for the next receiver."""
        with self._lock:
            self._is_closed = True
        self._reader.interrupt()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()
        self._reader.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _keep_polling(self) -> None:
        while not self._is_closed:
            try:
                self.poll(_RETRY_SECONDS)
            except SessionEnded:
                return
            except Exception:  # A fault in one callback must not cost the session all of its later results.
                log.exception("could not deliver a message")
                time.sleep(_RETRY_SECONDS)

    def _claim(self, again: bool) -> int:
        """Takes all that is ready, so that it shares one wake. Under the lock, what it reads can't be out of date."""
        count, again, self._has_recovered = 0, again or not self._has_recovered, True
        with self._through_outage():
            while not self._is_closed:
                self._receiver.arrived(page := self._reader.claim(again=again))
                count, again = count + len(page), False
                if not self._reader.may_have_more:
                    break
        return count

    def _listen(self, deadline: Deadline) -> bool:
        with self._through_outage(pause=_RETRY_SECONDS):
            return self._reader.listen(deadline)
        return False

    def _act(self, at: Boundary | None = None, room: int | None = None) -> Submit | None:
        receiver = self._receiver
        with self._lock, self._through_outage():
            while not self._is_closed and (action := receiver.next_action(at, room)):
                if self._is_failing and isinstance(action, Store | Ack):
                    # A write keeps trying for seconds, and the host must not wait that long at every event.
                    self._mailbox.broker.attempt(PING)
                match action:
                    case Store(ids, state, why, drops, intent):
                        answers = self._mailbox.mark(ids, state, why, drops, intent)
                        receiver.stored(action, dict(zip(ids, answers, strict=True)))
                        self._is_failing = False
                    case Ack(ids):
                        self._mailbox.ack(ids)
                        receiver.acked(action)
                        self._is_failing = False
                    case Wake(goal) if self._wake:
                        self._wake(goal)
                    case Submit(route=Route.BOUNDARY):
                        return _brought_up_to_date(action)
                    case Submit():
                        self._offer(_brought_up_to_date(action))
        return None

    def _offer(self, offer: Submit) -> None:
        assert self._submit
        answer: bool | None = True  # If the callback fails part way, only proof of a drop may send these again.
        try:
            answer = self._submit(offer)
        finally:
            if answer is not None:
                (self._receiver.accepted if answer else self._receiver.refused)(offer.ids)

    @contextmanager
    def _through_outage(self, pause: float = 0) -> Iterator[None]:
        try:
            yield
        except BrokerError as error:
            if not self._is_failing:
                log.warning("delivery is held up: %s", error)
            self._is_failing = True
            time.sleep(pause)


def _brought_up_to_date(offer: Submit) -> Submit:
    """A result may have been held for a whole turn, in which the agent went on editing."""
    for message in offer.messages:
        if (result := message.result) and (result.changed_files is not None or result.items):
            message.text = result_text(as_delivered(result))
    return offer
