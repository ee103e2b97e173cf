"""The one filter: is this mail a lease's own, and if not, why not? No I/O."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime, timedelta
from email.utils import parseaddr
from enum import StrEnum

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import notices
from pytest_publishrace.mail.message import Mail

LABEL_PREFIX = "prl"
SEPARATOR = r"[+=_.%#-]+"
# The whole word is taken, so that a label with more characters after it is another label.
_LABEL = re.compile(
    rf"(?:(?<![a-z0-9])|(?<=%[0-9a-f]{{2}}))({LABEL_PREFIX}[0-9a-f]{{16}}[a-z0-9]*)(@?)"
)
_DATE_RESOLUTION = timedelta(seconds=1)


class Cause(StrEnum):
    NO_LEASE = "no_lease"
    RESTING = "resting"
    EXPIRED = "expired"
    BOUNCED = "bounced"
    AUTO_REPLY = "auto_reply"
    OTHER_INBOX = "other_inbox"
    AFTER_WINDOW = "after_window"
    BEFORE_WINDOW = "before_window"
    EARLIER_RUN = "earlier_run"
    OTHER_LABEL = "other_label"
    NO_LABEL = "no_label"
    OTHER_SUBJECT = "other_subject"
    OTHER_SENDER = "other_sender"
    OTHER_BODY = "other_body"
    NOTHING_ARRIVED = "nothing_arrived"
    DUPLICATE = "duplicate"
    FOLLOW_UP_FAILED = "follow_up_failed"


@dataclass(frozen=True)
class Wanted:
    """What one question asks for, beyond the lease's own terms."""

    subject: str | None = None
    sender: str | None = None
    body: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str | None):
                raise PublishraceError(f"{name} must be text: {value!r}")

    def __str__(self) -> str:
        forms = " with {!r} in its subject", " from {!r}", " with {!r} in its body"
        pairs = zip(forms, (self.subject, self.sender, self.body), strict=True)
        return "".join(form.format(value) for form, value in pairs if value)


@dataclass(frozen=True)
class Terms:
    label: str
    """Empty for a lease without one."""
    address: str
    mailbox: str
    start: datetime
    end: datetime
    clock_skew: timedelta = timedelta()
    resolution: timedelta = timedelta()
    wanted: Wanted = Wanted()
    taken: frozenset[str] = frozenset()
    """The Message-IDs of the mail that earlier holders of the inbox took."""


def faults(mail: Mail, terms: Terms) -> dict[Cause, str]:
    """Every reason to refuse the mail, the most telling first. With none, it is the lease's own."""
    if notices.is_bounce(mail):
        return {Cause.BOUNCED: "is a bounce"}
    # The application may be a help desk that answers by itself. Then its address is asked for.
    asked_for = mail.sender and mail.sender == parseaddr(terms.wanted.sender or "")[1].lower()
    if notices.is_auto_reply(mail) and not asked_for:
        return {Cause.AUTO_REPLY: "is an automatic reply"}
    return _of_time(mail, terms) | _of_owner(mail, terms) | _of_content(mail, terms.wanted)


def needs_body(mail: Mail, terms: Terms) -> bool:
    """Whether, by its headers, the mail may be the lease's own or a bounce of it."""
    named = _in_headers(mail, terms)
    if terms.label in named:
        return True
    may_be = notices.is_bounce(mail) or (not named and _is_for(mail, terms))
    return may_be and not is_early(mail, terms)


def labels(mail: Mail, terms: Terms) -> set[str]:
    """The body counts last: it may speak of other runs, as a list of new accounts does."""
    if notices.is_bounce(mail):
        return {label for label, _ in _find(mail.transcript, terms)}
    named = _in_headers(mail, terms)
    if named or not _is_for(mail, terms):
        return named
    return {label for label, _ in _find(f"{mail.plain}\n{mail.html}", terms)}


def is_own(mail: Mail, terms: Terms) -> bool:
    """It is this lease's mail or a notice of it, whether or not it is the one that is wanted."""
    carried = labels(mail, terms)
    if terms.label:
        return terms.label in carried
    if carried or is_early(mail, terms) or _is_earlier_runs(mail, terms):
        return False
    if notices.is_bounce(mail):
        text = mail.transcript
        return terms.address.lower() in text.lower() and _contains(text, terms.wanted.subject)
    return _is_for(mail, terms) and _contains(mail.subject, terms.wanted.subject)


def inbox_of(alias: str) -> str:
    return re.sub(rf"{SEPARATOR}{LABEL_PREFIX}[0-9a-f]{{16}}@", "@", alias.lower())


def is_early(mail: Mail, terms: Terms) -> bool:
    return mail.received_at + terms.resolution < terms.start - terms.clock_skew


def _of_time(mail: Mail, terms: Terms) -> dict[Cause, str]:
    if is_early(mail, terms):
        early = span(terms.start - mail.received_at)
        return {Cause.BEFORE_WINDOW: f"outside the window, {early} before it opened"}
    # A server's fast clock is forgiven only if we saw the mail in time ourselves.
    if mail.received_at > terms.end + (terms.clock_skew * (mail.seen_at <= terms.end)):
        late = span(mail.received_at - terms.end)
        return {Cause.AFTER_WINDOW: f"outside the window, {late} late"}
    return {}


def _of_owner(mail: Mail, terms: Terms) -> dict[Cause, str]:
    found, carried = {}, labels(mail, terms)
    if carried and terms.label not in carried:
        found[Cause.OTHER_LABEL] = f"has another run's label, {min(carried)[:40]}"
    if mail.mailbox != terms.mailbox:
        found[Cause.OTHER_INBOX] = f"delivered to another inbox, {mail.mailbox!r}"
    elif not _is_for(mail, terms):
        others = f", {', '.join(sorted(mail.recipients))[:200]!r}" * (terms.label in carried)
        found[Cause.OTHER_INBOX] = f"delivered to another inbox{others}"
    if terms.label and not carried:
        found[Cause.NO_LABEL] = "has no label in its address, subject, headers or body"
    if not terms.label and _is_earlier_runs(mail, terms):
        found[Cause.EARLIER_RUN] = "was sent before this lease began"
    return found


def _of_content(mail: Mail, wanted: Wanted) -> dict[Cause, str]:
    found = {}
    if not _contains(mail.subject, wanted.subject):
        found[Cause.OTHER_SUBJECT] = f"has another subject, without {wanted.subject!r}"
    if wanted.sender and not _is_from(mail, wanted.sender):
        found[Cause.OTHER_SENDER] = f"has another sender than {wanted.sender!r}"
    if wanted.body and not _contains(mail.wording, wanted.body):
        found[Cause.OTHER_BODY] = f"has another body, without {wanted.body!r}"
    return found


def _is_for(mail: Mail, terms: Terms) -> bool:
    # A Bcc may name nobody at all. Then the label decides, if there is one.
    return terms.address.lower() in mail.recipients if mail.recipients else bool(terms.label)


def _is_from(mail: Mail, sender: str) -> bool:
    """By the whole address, domain or name, since a part of one is easily had by another."""
    sender = sender.strip().lower()
    if "@" in sender[1:]:
        return mail.sender == parseaddr(sender)[1]
    name = mail.header("from").rpartition("<")[0].strip('" ').lower()
    return sender.removeprefix("@") == mail.sender.rpartition("@")[2] or sender == name


def _is_earlier_runs(mail: Mail, terms: Terms) -> bool:
    """The sender's word is good enough to refuse a mail, though never to accept one."""
    if mail.header("message-id") in terms.taken:
        return True
    if mail.accepted_at:
        return mail.accepted_at < terms.start
    return bool(mail.date and mail.date < terms.start - terms.clock_skew - _DATE_RESOLUTION)


def _in_headers(mail: Mail, terms: Terms) -> set[str]:
    """Labels that the sender wrote out count before those in addresses, which may be reused."""
    found = _find("\n".join([*mail.envelope, *(value for _, value in mail.headers)]), terms)
    return {label for label, at in found if not at} or {label for label, _ in found}


def _find(text: str, terms: Terms) -> list[tuple[str, str]]:
    """An account that signed up with an alias keeps that old label in its address."""
    fixed = {label for label, _ in _LABEL.findall(terms.address.lower())} - {terms.label}
    return [found for found in _LABEL.findall(text.lower()) if found[0] not in fixed]


def _contains(text: str, part: str | None) -> bool:
    return not part or _plain(part) in _plain(text)


def _plain(text: str) -> str:
    """Folding changes white space, and one accented letter has two spellings."""
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))


def span(delta: timedelta) -> str:
    seconds = delta.total_seconds()
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "min"), (seconds, "s"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count)
