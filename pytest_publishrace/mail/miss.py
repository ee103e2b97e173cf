"""Say why a lease's mail was not found, and quote nothing that is private."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from pytest_publishrace.errors import MailNotFound
from pytest_publishrace.mail import filter, notices
from pytest_publishrace.mail.filter import Cause, Terms, span
from pytest_publishrace.mail.masking import masked
from pytest_publishrace.mail.message import Mail

_LISTED = 10
_HEADLINES = {
    Cause.NO_LEASE: "there is no lease: it was released",
    Cause.EXPIRED: "the lease has expired",
    Cause.BOUNCED: "it bounced",
    Cause.AUTO_REPLY: "only an automatic reply to it came",
    Cause.OTHER_INBOX: "it was delivered to another inbox",
    Cause.AFTER_WINDOW: "it is late, outside the window",
    Cause.BEFORE_WINDOW: "it is outside the window, from before it opened",
    Cause.EARLIER_RUN: "the mail that came is an earlier run's",
    Cause.OTHER_LABEL: "the mail that came has another run's label",
    Cause.NO_LABEL: "the mail that came has no label; put it in the subject, a header or the body",
    Cause.OTHER_SUBJECT: "the mail that came has another subject",
    Cause.OTHER_SENDER: "the mail that came has another sender",
    Cause.OTHER_BODY: "the mail that came has another body",
    Cause.NOTHING_ARRIVED: "nothing arrived",
}
_ADVICE = {
    Cause.BEFORE_WINDOW: "It has this lease's label. For a slow server clock, raise clock_skew.",
    Cause.EARLIER_RUN: "Its Date or Message-ID tells. For a slow sender clock, raise clock_skew.",
}
_CONTENT = {Cause.OTHER_SUBJECT, Cause.OTHER_SENDER, Cause.OTHER_BODY}


class CheckFailed(AssertionError):
    """The mail came, and something else is wrong."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class NearMiss:
    mail: Mail
    own: bool
    """It carries the lease's label. For a lease without one, it has its address and subject."""
    faults: dict[Cause, str]
    """The most telling one first."""

    @property
    def cause(self) -> Cause:
        return next(iter(self.faults))

    def __str__(self) -> str:
        said = "; ".join(self.faults.values())
        if not self.own:
            return f"a mail at {stamp(self.mail.received_at)}: {said}"
        if self.cause is Cause.BOUNCED:
            said += f", {masked(notices.reason(self.mail)[:1000])[:300]!r}"
        if Cause.OTHER_SENDER in self.faults:
            said += f" (it is from {self.mail.sender[:200]!r})"
        return f"{describe(self.mail)}: {said}"


def near_misses(
    arrived: Iterable[Mail], terms: Terms, nearby: Iterable[Mail] = ()
) -> list[NearMiss]:
    """The refused mail that has to do with the lease, nearest first.

    Of the mail `nearby`, only the lease's own does. The rest is where it should be, or older.
    """
    mails = {(mail.mailbox, mail.id): mail for mail in nearby if _went_astray(mail, terms)}
    mails |= {(mail.mailbox, mail.id): mail for mail in arrived}
    misses = (NearMiss(m, filter.is_own(m, terms), filter.faults(m, terms)) for m in mails.values())
    near = [miss for miss in misses if miss.faults and (miss.own or _resembles(miss, terms))]
    return sorted(near, key=_likeness)[::-1]


def _went_astray(mail: Mail, terms: Terms) -> bool:
    # Without a label, a mail that is here and was not seen to arrive is the last holder's.
    elsewhere = mail.mailbox != terms.mailbox or mail.received_at > terms.end
    return bool(terms.label or elsewhere) and filter.is_own(mail, terms)


def _resembles(miss: NearMiss, terms: Terms) -> bool:
    unlike = {Cause.BOUNCED, Cause.AUTO_REPLY, Cause.BEFORE_WINDOW, *_CONTENT}
    # A source such as Mailpit also shows the mail of other inboxes.
    inboxes = map(filter.inbox_of, miss.mail.recipients or [terms.address])
    alike = any(vars(terms.wanted).values()) or Cause.OTHER_LABEL in miss.faults
    return alike and unlike.isdisjoint(miss.faults) and filter.inbox_of(terms.address) in inboxes


def _likeness(miss: NearMiss) -> tuple[object, ...]:
    remote = Cause.AUTO_REPLY, Cause.OTHER_SUBJECT, Cause.BEFORE_WINDOW
    telling = (cause not in miss.faults for cause in remote)
    return miss.own, *telling, -len(miss.faults), miss.mail.received_at


def cause_of(near: list[NearMiss], expired: bool) -> Cause:
    """The lease's own mail tells most. Other mail may have nothing to do with the miss."""
    if expired and not (near and near[0].own):
        return Cause.EXPIRED
    return near[0].cause if near else Cause.NOTHING_ARRIVED


def not_found(
    cause: Cause, terms: Terms, near: list[NearMiss], unrelated: int, expired: bool
) -> MailNotFound:
    lines = [
        f"No mail for {terms.address}{terms.wanted}: {_HEADLINES[cause]} ({cause}).",
        f"{f'Label {terms.label}' if terms.label else 'No label'}; watched {terms.mailbox} "
        f"for {span(terms.end - terms.start)}, from {stamp(terms.start)} to {stamp(terms.end)}"
        + (", when the lease expired." if expired else "."),
    ]
    if near:
        lines += ["Near misses:", *(f"  {miss}" for miss in near[:_LISTED])]
    if len(near) > _LISTED:
        lines.append(f"  and {len(near) - _LISTED} more")
    if unrelated:
        lines.append(
            f"Unrelated messages{', without this label' * bool(terms.label)}: {unrelated}."
        )
    if cause in _ADVICE:
        lines.append(_ADVICE[cause])
    return MailNotFound("\n".join(lines), cause, near[:_LISTED])


def too_many(found: Sequence[Mail], expected: int, address: str) -> CheckFailed:
    wanted = "exactly one mail" if expected else "no mail"
    lines = "".join(f"\n  {describe(mail)}" for mail in found[:_LISTED])
    message = f"Expected {wanted} for {address}, got {len(found)}:{lines}"
    return CheckFailed(message, Cause.DUPLICATE if expected else "")


def describe(mail: Mail) -> str:
    """One line, with control characters escaped."""
    return f"{mail.masked_subject!r} at {stamp(mail.received_at)}"


def stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")
