"""The one filter: is this mail a lease's own, and if not, why not? No I/O."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from pytest_publishrace.mail import notices
from pytest_publishrace.mail.masking import masked
from pytest_publishrace.mail.message import Mail

LABEL_PREFIX = "prl"
# The whole word is taken, so that a label with more characters after it is another label.
_LABEL = re.compile(rf"(?<![a-z0-9])({LABEL_PREFIX}[0-9a-f]{{16}}[a-z0-9]*)(@?)")


class Cause(StrEnum):
    NO_LEASE = "no_lease"
    EXPIRED = "expired"
    BOUNCED = "bounced"
    AUTO_REPLY = "auto_reply"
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
    resolution: timedelta = timedelta()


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
        # Whatever is not provably the lease's own may be somebody's private mail.
        name = describe(self.mail) if self.own else f"a mail at {stamp(self.mail.received_at)}"
        return f"{name}: {'; '.join(self.faults.values())}"


def faults(mail: Mail, terms: Terms) -> dict[Cause, str]:
    """Every reason to refuse the mail. With none, it is the lease's own."""
    if notices.is_bounce(mail):
        return {Cause.BOUNCED: f"is a bounce, {masked(notices.reason(mail)[:1000])[:300]!r}"}
    if notices.is_auto_reply(mail):
        return {Cause.AUTO_REPLY: "is an automatic reply"}
    found = {}
    if _is_early(mail, terms):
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
        others = f", {', '.join(sorted(mail.recipients))[:200]!r}" * (terms.label in carried)
        found[Cause.OTHER_INBOX] = f"delivered to another inbox{others}"
    if not carried:
        found[Cause.NO_LABEL] = "has no label in its address, subject or headers"
    if terms.subject and _plain(terms.subject) not in _plain(mail.subject):
        found[Cause.OTHER_SUBJECT] = f"has another subject, without {terms.subject!r}"
    return found


def needs_body(mail: Mail, terms: Terms) -> bool:
    """Whether, by its headers, the mail may be the lease's own or a bounce of it."""
    return terms.label in labels(mail) or (notices.is_bounce(mail) and not _is_early(mail, terms))


def labels(mail: Mail) -> set[str]:
    """Labels that the sender wrote out count before those in addresses, which may be reused."""
    if notices.is_bounce(mail):
        return {label for label, _ in _LABEL.findall(mail.transcript.lower())}
    text = "\n".join([*mail.envelope, *(value for _, value in mail.headers)]).lower()
    found = _LABEL.findall(text)
    return {label for label, at in found if not at} or {label for label, _ in found}


def near_misses(
    arrived: Iterable[Mail], terms: Terms, nearby: Iterable[Mail] = ()
) -> list[NearMiss]:
    """The refused mail that has to do with the lease, nearest first.

    Of the mail `nearby`, only the lease's own does. The rest is where it should be, or older.
    """
    mails = {(mail.mailbox, mail.id): mail for mail in nearby if terms.label in labels(mail)}
    mails |= {(mail.mailbox, mail.id): mail for mail in arrived}
    misses = (NearMiss(m, terms.label in labels(m), faults(m, terms)) for m in mails.values())
    near = [miss for miss in misses if miss.faults and (miss.own or _resembles(miss, terms))]
    return sorted(near, key=_likeness)[::-1]


def _resembles(miss: NearMiss, terms: Terms) -> bool:
    unlike = {Cause.BOUNCED, Cause.AUTO_REPLY, Cause.BEFORE_WINDOW, Cause.OTHER_SUBJECT}
    return unlike.isdisjoint(miss.faults) and bool(
        terms.subject or Cause.OTHER_LABEL in miss.faults
    )


def _likeness(miss: NearMiss) -> tuple[object, ...]:
    telling = (
        cause not in miss.faults
        for cause in (Cause.AUTO_REPLY, Cause.OTHER_SUBJECT, Cause.BEFORE_WINDOW)
    )
    return miss.own, *telling, -len(miss.faults), miss.mail.received_at


def _is_early(mail: Mail, terms: Terms) -> bool:
    return mail.received_at + terms.resolution < terms.start - terms.clock_skew


def describe(mail: Mail) -> str:
    """One line, with control characters escaped."""
    return f"{logged_subject(mail)!r} at {stamp(mail.received_at)}"


def logged_subject(mail: Mail) -> str:
    return masked(mail.subject)[:200]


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
