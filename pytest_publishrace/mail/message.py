"""One received message, decoded. No input makes reading it raise."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.message import EmailMessage, Message
from email.utils import getaddresses, parsedate_to_datetime
from functools import cached_property

from pytest_publishrace.mail import codes, links, mime, page
from pytest_publishrace.mail.masking import masked, without

_DELIVERY = {"delivered-to", "x-original-to", "envelope-to", "x-envelope-to", "x-delivered-to"}
_ADDRESSED = {"to", "cc", "bcc", "resent-to", "resent-cc", "resent-bcc"}
_RECEIVED_FOR = re.compile(r"\bfor\s+<?([^\s<>;@]+@[^\s<>;]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Attachment:
    filename: str
    content_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Mail:
    raw: bytes
    received_at: datetime
    """By the receiving server's clock. The Date header is only the sender's claim."""
    seen_at: datetime
    """When we first saw it, by the lease's clock."""
    mailbox: str
    id: str
    envelope: tuple[str, ...] = ()
    accepted_at: datetime | None = None
    """When the sender handed it over, where the source knows that."""

    def __repr__(self) -> str:
        return f"<Mail {self.masked_subject!r} received {self.received_at.isoformat()}>"

    @cached_property
    def subject(self) -> str:
        return self.header("subject")

    @property
    def masked_subject(self) -> str:
        """Fit for a log: short, and without links or codes."""
        return masked(without(self.subject, codes=self.codes))[:200]

    @cached_property
    def date(self) -> datetime | None:
        try:
            date = parsedate_to_datetime(self.header("date"))
        except (ValueError, OverflowError):
            return None
        return date if date.tzinfo else date.replace(tzinfo=UTC)  # as "-0000" means

    @cached_property
    def sender(self) -> str:
        """The address in From, in lower case."""
        found = (
            each for name, value in self._fields if name == "from" for each in _addresses(value)
        )
        return next((address.lower() for address in found if "@" in address), "")

    @cached_property
    def recipients(self) -> frozenset[str]:
        """In lower case: the envelope where the source knows it, else what the headers tell."""
        found = list(self.envelope)
        for name, value in () if found else self._fields:
            if name == "received":
                found += _RECEIVED_FOR.findall(value)
            elif name in _DELIVERY or name in _ADDRESSED:
                found += _addresses(value)
        return frozenset(address.lower() for address in found if "@" in address)

    @cached_property
    def headers(self) -> list[tuple[str, str]]:
        """Names in lower case; values unfolded and decoded."""
        return [(name, mime.decode_words(value)) for name, value in self._fields]

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name.lower()), "")

    @cached_property
    def message(self) -> EmailMessage:
        return message_from_bytes(self.raw, policy=policy.default)

    @cached_property
    def text(self) -> str:
        """The plain text, or what a reader sees of the HTML if there is none."""
        return self.plain if self.plain.strip() else self._page.text or self.plain

    @cached_property
    def plain(self) -> str:
        return self._body("text/plain")

    @cached_property
    def html(self) -> str:
        return self._body("text/html")

    @cached_property
    def links(self) -> list[str]:
        return links.find(self.plain, self._page)

    @cached_property
    def codes(self) -> list[str]:
        return codes.find(self.subject, self.plain, self._page.text)

    @cached_property
    def attachments(self) -> list[Attachment]:
        return [
            Attachment(mime.filename(part), part.get_content_type(), mime.content(part))
            for part in mime.sort_parts(self._tree)[1]
        ]

    @cached_property
    def wording(self) -> str:
        """All that a reader can find in the body: both versions, and where the links lead."""
        return "\n".join([self.plain, self._page.text, *self.links])

    @cached_property
    def transcript(self) -> str:
        """Every header and every text, also of enclosed messages."""
        return mime.transcript(self._tree)

    def _body(self, kind: str) -> str:
        bodies = mime.sort_parts(self._tree)[0]
        return "\n".join(mime.text_of(part) for part in bodies if part.get_content_type() == kind)

    @cached_property
    def _tree(self) -> Message:
        return mime.parse(self.raw)

    @cached_property
    def _page(self) -> page.Page:
        return page.render(self.html)

    @cached_property
    def _fields(self) -> list[tuple[str, str]]:
        return [(name.lower(), value) for name, value in mime.parse_head(self.raw).items()]


def _addresses(value: str) -> list[str]:
    try:
        # Outlook separates with semicolons and people leave a trailing comma.
        return [address for _, address in getaddresses([value.replace(";", ",").strip(", ")])]
    except RecursionError:  # deeply nested comments
        return []
