"""One received message, decoded. No input makes reading it raise."""

import re
from dataclasses import dataclass
from datetime import datetime
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import getaddresses
from functools import cached_property

from pytest_publishrace.mail import mime
from pytest_publishrace.mail.masking import masked

_DELIVERY = {"delivered-to", "x-original-to", "envelope-to", "x-envelope-to", "x-delivered-to"}
_ADDRESSED = {"to", "cc", "bcc", "resent-to", "resent-cc", "resent-bcc"}
_RECEIVED_FOR = re.compile(r"\bfor\s+<?([^\s<>;@]+@[^\s<>;]+)", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class Mail:
    raw: bytes
    received_at: datetime
    """By the receiving server's clock. The Date header is the sender's claim, and is not used."""
    seen_at: datetime
    """When we first saw it, by the lease's clock."""
    mailbox: str
    id: str
    envelope: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Mail {masked(self.subject)!r} received {self.received_at.isoformat()}>"

    @cached_property
    def subject(self) -> str:
        return self.header("subject")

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
        return self._body("text/plain")

    @cached_property
    def html(self) -> str:
        return self._body("text/html")

    @cached_property
    def transcript(self) -> str:
        """Every header and every text, also of enclosed messages."""
        return mime.transcript(mime.parse(self.raw))

    def _body(self, kind: str) -> str:
        parts = (part for part in mime.parse(self.raw).walk() if part.get_content_type() == kind)
        inline = (part for part in parts if part.get_content_disposition() != "attachment")
        return next(map(mime.text_of, inline), "")

    @cached_property
    def _fields(self) -> list[tuple[str, str]]:
        return [(name.lower(), value) for name, value in mime.parse_head(self.raw).items()]


def _addresses(value: str) -> list[str]:
    try:
        # Outlook separates with semicolons and people leave a trailing comma.
        return [address for _, address in getaddresses([value.replace(";", ",").strip(", ")])]
    except RecursionError:  # deeply nested comments
        return []
