"""The one filter: is this mail a lease's own, and if not, why not? No I/O."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from pytest_publishrace.mail.message import Mail

LABEL_PREFIX = "prl"
# The whole word is taken, so that a label with more characters after it is another label.
_LABEL = re.compile(rf"(?<![a-z0-9])({LABEL_PREFIX}[0-9a-f]{{16}}[a-z0-9]*)(@?)")


class Cause(StrEnum):
    NO_LEASE = "no_lease"
    EXPIRED = "expired"
    OTHER_INBOX = "other_inbox"
    AFTER_WINDOW = "after_window"
    BEFORE_WINDOW = "before_window"
    OTHER_LABEL = "other_label"
    NO_LABEL = "no_label"
    OTHER_SUBJECT = "other_subject"
    NOTHING_ARRIVED = "nothing_arrived"


@dataclass(frozen=True)
class Terms:
    label: str
    address: str
    mailbox: str
    start: datetime
    end: datetime
    clock_skew: timedelta = timedelta()
    subject: str | None = None


@dataclass(frozen=True)
class NearMiss:
    mail: Mail
    own: bool
    """It carries the lease's label."""
    faults: dict[Cause, str]
    """The most telling one first."""

    @property
    def cause(self) -> Cause:
        return next(iter(self.faults))

    def __str__(self) -> str:
        return f"{describe(self.mail)}: {'; '.join(self.faults.values())}"


def faults(mail: Mail, terms: Terms) -> dict[Cause, str]:
    """Every reason to refuse the mail. With none, it is the lease's own."""
    found = {}
    if mail.received_at < terms.start - terms.clock_skew:
        early = span(terms.start - mail.received_at)
        found[Cause.BEFORE_WINDOW] = f"outside the window, {early} before it opened"
    # A server's fast clock is forgiven only if we saw the mail in time ourselves.
    if mail.received_at > terms.end + (terms.clock_skew * (mail.seen_at <= terms.end)):
        late = span(mail.received_at - terms.end)
        found[Cause.AFTER_WINDOW] = f"outside the window, {late} late"
    carried = labels(mail)
    if carried and terms.label not in carried:
        found[Cause.OTHER_LABEL] = f"has another run's label, {min(carried)[:40]}"
    if mail.mailbox != terms.mailbox:
        found[Cause.OTHER_INBOX] = f"delivered to another inbox, {mail.mailbox!r}"
    # A Bcc may name nobody at all. It is in this mailbox, so the label decides.
    elif mail.recipients and terms.address.lower() not in mail.recipients:
        others = ", ".join(sorted(mail.recipients))[:200]
        found[Cause.OTHER_INBOX] = f"delivered to another inbox, {others!r}"
    if not carried:
        found[Cause.NO_LABEL] = "has no label in its address, subject or headers"
    if terms.subject and _plain(terms.subject) not in _plain(mail.subject):
        found[Cause.OTHER_SUBJECT] = f"has another subject, without {terms.subject!r}"
    return found


def labels(mail: Mail) -> set[str]:
    """Labels that the sender wrote out count before those in addresses, which may be reused."""
    text = "\n".join([*mail.envelope, *(value for _, value in mail.headers)]).lower()
    found = _LABEL.findall(text)
    return {label for label, at in found if not at} or {label for label, _ in found}


def near_misses(mails: Iterable[Mail], terms: Terms) -> list[NearMiss]:
    """The refused mail that could be taken for the lease's own, nearest first."""
    near = []
    for mail in mails:
        found = faults(mail, terms)
        own = terms.label in labels(mail)
        # Unrelated mail in a real inbox is private, and stays out of messages and logs.
        stranger = Cause.NO_LABEL in found and Cause.OTHER_INBOX in found and not terms.subject
        if found and (own or not (Cause.OTHER_SUBJECT in found or stranger)):
            near.append(NearMiss(mail, own, found))
    return sorted(near, key=_likeness)[::-1]


def _likeness(miss: NearMiss) -> tuple[object, ...]:
    fresh, titled = Cause.BEFORE_WINDOW not in miss.faults, Cause.OTHER_SUBJECT not in miss.faults
    return miss.own, titled, fresh, -len(miss.faults), miss.mail.received_at


def describe(mail: Mail) -> str:
    """One line, with control characters escaped."""
    return f"{mail.subject[:200]!r} at {stamp(mail.received_at)}"


def stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")


def span(delta: timedelta) -> str:
    seconds = delta.total_seconds()
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "min"), (seconds, "s"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count)


def _plain(text: str) -> str:
    """Folding changes white space, and one accented letter has two spellings."""
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))
