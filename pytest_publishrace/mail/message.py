"""One received message, decoded. No input makes reading it raise."""

import re
from dataclasses import dataclass
from datetime import datetime
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.parser import HeaderParser
from email.utils import getaddresses
from functools import cached_property

# Decoding takes quadratic time, and anyone can send mail to an inbox.
_LONGEST_HEADER = 16_000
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
        return f"<Mail {self.subject!r} received {self.received_at.isoformat()}>"

    @cached_property
    def subject(self) -> str:
        return self.header("subject")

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
        return [(name, _decode(value)) for name, value in self._fields]

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name.lower()), "")

    @cached_property
    def message(self) -> EmailMessage:
        return message_from_bytes(self.raw, policy=policy.default)

    @property
    def text(self) -> str:
        return self._body("plain")

    @property
    def html(self) -> str:
        return self._body("html")

    def _body(self, subtype: str) -> str:
        try:
            part = self.message.get_body((subtype,))
        except Exception:  # `email` raises many kinds of error on a malformed MIME header
            return ""
        content = part.get_payload(decode=True) if part is not None else None
        if part is None or not isinstance(content, bytes):
            return ""
        try:
            return content.decode(part.get_content_charset("utf-8"), "replace")
        except (LookupError, ValueError):
            return content.decode("utf-8", "replace")

    @cached_property
    def _fields(self) -> list[tuple[str, str]]:
        head = re.split(rb"\n\r?\n", self.raw, maxsplit=1)[0].decode("utf-8-sig", "replace")
        return [
            (name.lower(), re.sub(r"[\r\n]", "", value[:_LONGEST_HEADER]).strip())
            for name, value in HeaderParser().parsestr(head).raw_items()
        ]


def _decode(value: str) -> str:
    if "=?" not in value:
        return value
    try:
        return str(policy.default.header_factory("subject", value))
    except Exception:  # as above; the text is still there to be matched
        return value


def _addresses(value: str) -> list[str]:
    try:
        # Outlook separates with semicolons and people leave a trailing comma.
        return [address for _, address in getaddresses([value.replace(";", ",").strip(", ")])]
    except RecursionError:  # deeply nested comments
        return []
