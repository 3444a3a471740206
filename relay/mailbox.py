"""A session's mailbox in Redis: claim, mark, acknowledge and send."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from pitasks.broker import mail
from pitasks.broker.connection import Broker
from pitasks.broker.mail import Answer, Fate, Receipt
from pitasks.broker.requests import Request, batches, each
from pitasks.broker.reservations import Deadline, Reservation, process_here, signature
from pitasks.broker.sessions import Caller
from pitasks.machine.identity import new_token
from pitasks.records.errors import BrokerError
from pitasks.records.results import Intent
from pitasks.relay.messages import DeliveryState, Envelope, Message, decode_message

_PAGE = 256


def ack_commands(caller: Caller, ids: Sequence[str], fate: Fate = "placed") -> list[Request[int]]:
    return [mail.ack(caller=caller, fate=fate, ids=batch) for batch in batches(ids)]


class Mailbox:
    """Every call is checked against the caller's incarnation, and raises `SessionEnded` if it was replaced."""

    def __init__(self, broker: Broker, caller: Caller) -> None:
        self.broker = broker
        self.caller = caller

    def reader(self, *, receiver: bool = False) -> "Reader":
        """With `receiver`, its `again` takes over at once from an earlier receiver that has crashed."""
        return Reader(self, receiver)

    def mark(self, ids: Sequence[str], state: DeliveryState, why: str, drops: int, intent: Intent) -> list[Answer]:
        """Stores how far messages have got. `drops` is the total so far, and never falls."""
        marking = partial(mail.mark, caller=self.caller, state=state, why=why, drops=drops, intent=intent)
        return [answer for batch in batches(ids) for answer in self.broker.run(marking(ids=batch))]

    def ack(self, ids: Sequence[str]) -> int:
        """Only after placement. Returns how many had not been acknowledged before."""
        return sum(self.broker.run(each(ack_commands(self.caller, ids))))

    def entries(self) -> Iterator[Message]:
        """Every unacknowledged message, oldest first. This only looks."""
        start = "-"
        while page := self.broker.run(mail.peek_mail(caller=self.caller, start=start, count=_PAGE)):
            yield from map(decode_message, page)
            if len(page) < _PAGE:
                return
            start = f"({page[-1].progress.entry}"

    def resend(self, message_id: str) -> bool:
        """Hands an uncertain, withheld or rejected message out again, as if new. False if there is no such message."""
        return self.broker.run(mail.resend(session=self.caller.session, id=message_id))

    def dismiss(self, message_id: str) -> bool:
        """Gives a message up. A result's task becomes terminal, and stays readable by id."""
        return bool(self.broker.run(mail.ack(caller=self.caller, fate="dismissed", ids=[message_id])))

    def send(self, to: str, envelope: Envelope, profile: bytes = b"") -> str:
        """Sends to an open session, and returns the message's id. Peer mail comes with its sender's `profile`."""
        message_id = f"mail-{new_token()}"
        encoded = msgspec.json.encode(envelope)
        self.broker.run(mail.send_mail(caller=self.caller, to=to, id=message_id, envelope=encoded, profile=profile))
        return message_id

    def end_chain(self) -> None:
        """A person has spoken, so the next peer mail is no longer a reply to what came before."""
        self.broker.run(mail.end_chain(self.caller.session))

    def receipt(self, message_id: str) -> Receipt | None:
        """What became of a peer message, for 7 days."""
        return self.broker.run(mail.receipt(message_id)) if message_id.isascii() else None


class Reader(contextlib.AbstractContextManager["Reader"]):
    """Claims messages through the consumer group. One thread reads at a time; any may `listen` or `interrupt`."""

    def __init__(self, mailbox: Mailbox, receiver: bool) -> None:
        self._mailbox = mailbox
        self._reservation = Reservation(mailbox.broker, mailbox.caller.session, "receiver-" if receiver else "reader-")
        self._rereads = False
        self._is_interrupted = False
        # Set where the session has an owner and this is not it.
        self.may_only_look = False
        self.may_have_more = False
        # The stopped processes on this machine that keep messages from it.
        self.stopped_pids: set[int] = set()

    def claim(self, block: float | None = 0, *, again: bool = False, count: int = _PAGE) -> list[Message]:
        """The next messages, waiting up to `block` seconds for one (None: for ever), and through any outage.

        With `again`, and after a lost reply, it starts over with all that it had claimed and not acknowledged.
        """
        deadline = Deadline(block)
        self._rereads |= again
        while True:
            messages = [message for message in self._read(count) if self._is_readable(message)]
            if messages or not (self.may_have_more or self.listen(deadline)):
                return messages

    def listen(self, deadline: Deadline) -> bool:
        """Waits a little for new mail, after a claim. False if the time is up, or there is no point."""
        was_interrupted, self._is_interrupted = self._is_interrupted, False
        if was_interrupted or self.may_only_look or deadline.left() == 0:
            return False
        self._reservation.listen([], deadline.left())
        return True

    def messages(self, timeout: float | None) -> Iterator[Message]:
        """One message at a time, each claimed only when asked for, until `timeout` quiet seconds pass."""
        seen: set[str] = set()
        while claimed := self.claim(timeout, count=1):
            yield from (message for message in self.still_claimed(claimed) if message.id not in seen)
            seen.update(message.id for message in claimed)
        if self.may_only_look:
            yield from (message for message in self._mailbox.entries() if message.state != "undecodable")

    def still_claimed(self, messages: list[Message]) -> list[Message]:
        """Call just before delivering. While this process slept, a reader on another machine may have taken some."""
        if self.may_only_look or not (messages and self._reservation.may_have_lapsed):
            return messages
        entries = [message.entry for message in messages]
        try:
            keeping = partial(mail.keep_mail, session=self._reservation.session, reader=self._reservation.token)
            pages = self._mailbox.broker.run(each(keeping(entries=batch) for batch in batches(entries)))
        except BrokerError:  # Better twice than never.
            return messages
        kept = {entry for page in pages for entry in page}
        return [message for message in messages if message.entry in kept]

    def _read(self, count: int) -> list[Message]:
        broker, rereads = self._mailbox.broker, self._rereads
        epoch = broker.epoch
        self._rereads, self.may_have_more = True, False  # Until the reply is here, it may be lost.
        caller, token = self._mailbox.caller, self._reservation.token
        read = mail.read_mail(caller=caller, reader=token, count=count, again=rereads, signature=signature())
        heard = self._reservation.listen([read], 0)
        if not heard.replies:
            return []
        if epoch != broker.epoch and not rereads:  # It was sent twice, and the first may have claimed.
            return self._read(count)
        claimed = heard.replies[0] or mail.Claimed([], [])
        self._rereads, self.may_only_look = False, heard.replies[0] is None
        self.may_have_more = len(claimed.messages) == count or bool(heard.words)  # Mail may have come after the read.
        self._judge(claimed.left_alone)
        return [decode_message(one, is_delivery=True) for one in claimed.messages]

    def _judge(self, silent: Sequence[tuple[str, bytes]]) -> None:
        """A lapsed reservation stands while its process lives. What a dead one had comes with the next read."""
        self.stopped_pids = set()
        for token, signed in silent:
            if (process := process_here(signed)) and process.is_alive():
                self.stopped_pids.add(process.pid)
            else:
                with contextlib.suppress(BrokerError):  # The next read names it again.
                    self._reservation.release_another(token)
                    self.may_have_more = True

    def _is_readable(self, message: Message) -> bool:
        if message.state == "undecodable":
            import logging

            report = "set aside message %s, which can't be read: %s; see `pitasks relay`"
            logging.getLogger("pitasks.relay").warning(report, message.id, message.why)
            return False
        message.acknowledge = self._mailbox.ack
        return True

    def interrupt(self) -> None:
        """Makes a blocked `claim` return."""
        self._is_interrupted = True
        self._reservation.wake()

    def close(self) -> None:
        self._reservation.release()

    def __exit__(self, *exception: object) -> None:
        self.close()
