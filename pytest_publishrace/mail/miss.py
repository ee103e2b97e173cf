"""Say why a lease's mail was not found."""

from pytest_publishrace.errors import MailNotFound
from pytest_publishrace.mail.filter import Cause, NearMiss, Terms, span, stamp

_LISTED = 10
_HEADLINES = {
    Cause.NO_LEASE: "there is no lease: it was released",
    Cause.EXPIRED: "the lease has expired",
    Cause.BOUNCED: "it bounced",
    Cause.AUTO_REPLY: "only an automatic reply to it came",
    Cause.OTHER_INBOX: "it was delivered to another inbox",
    Cause.AFTER_WINDOW: "it is late, outside the window",
    Cause.BEFORE_WINDOW: "it is outside the window, from before it opened",
    Cause.OTHER_LABEL: "the mail that came has another run's label",
    Cause.NO_LABEL: "the mail that came has no label; put the label in its subject or a header",
    Cause.OTHER_SUBJECT: "the mail that came has another subject",
    Cause.NOTHING_ARRIVED: "nothing arrived",
}


def cause_of(near: list[NearMiss], expired: bool) -> Cause:
    """The lease's own mail tells most. Other mail may have nothing to do with the miss."""
    if expired and not (near and near[0].own):
        return Cause.EXPIRED
    return near[0].cause if near else Cause.NOTHING_ARRIVED


def not_found(
    cause: Cause, terms: Terms, near: list[NearMiss], unrelated: int, expired: bool
) -> MailNotFound:
    wanted = f" with {terms.subject!r} in its subject" if terms.subject else ""
    lines = [
        f"No mail for {terms.address}{wanted}: {_HEADLINES[cause]} ({cause}).",
        f"Label {terms.label}; watched {terms.mailbox} for {span(terms.end - terms.start)}, "
        f"from {stamp(terms.start)} to {stamp(terms.end)}"
        + (", when the lease expired." if expired else "."),
    ]
    if near:
        lines += ["Near misses:", *(f"  {miss}" for miss in near[:_LISTED])]
    if len(near) > _LISTED:
        lines.append(f"  and {len(near) - _LISTED} more")
    if unrelated:
        lines.append(f"Unrelated messages, without this label: {unrelated}.")
    if cause is Cause.BEFORE_WINDOW:
        lines.append("It has this lease's label. If the server's clock is slow, raise clock_skew.")
    return MailNotFound("\n".join(lines), cause, near[:_LISTED])
