"""Bounces and automatic replies. They repeat a mail's subject and label, and are not that mail."""

import re

from pytest_publishrace.mail import mime
from pytest_publishrace.mail.message import Mail

_BOUNCE_SUBJECT = re.compile(
    r"undeliver|returned mail|failure notice|non-?delivery|unzustellbar|non remis"
    r"|(mail |message )?(delivery (status|fail|has fail|delay|notif|report)|not delivered)",
    re.I,
)
_REPLY_SUBJECT = re.compile(
    r"(auto(matic)?[ -]?(reply|response)?|out of (the )?office.{0,12}):", re.I
)
_RETURNED_MAIL = re.compile(
    r"^(?:(?:received|return-path|subject|from):|-+.{0,40}(?:copy of|original message))",
    re.I | re.M,
)
_SMTP_REPLY = re.compile(r"(?<![\w.-])[45][0-5]\d[ -](?=\S).*(?:\n[ \t]+\S.*|\n[45]\d\d[ -].*)*")
_AFTER_ADDRESS = re.compile(
    r"^[ \t]*<?[^\s@]+@[^\s@]+(?::[ \t]*|[ \t]*\n)\s*(\S.*(?:\n.*\S.*)*)", re.M
)


def is_bounce(mail: Mail) -> bool:
    """The headers tell. Applications also send as postmaster, or with no return path."""
    kind, name = mail.header("content-type").lower(), mail.sender.partition("@")[0]
    if kind.startswith("multipart/report") and "delivery-status" in kind:
        return True
    if _has(mail, "x-failed-recipients", "x-ms-exchange-message-is-ndr"):
        return True
    if "mailer-daemon" in mail.header("from").lower() or mail.subject.startswith("Undeliverable:"):
        return True
    signs = name == "postmaster", bool(_BOUNCE_SUBJECT.match(mail.subject))
    return all(signs) or (any(signs) and (_has_no_return_path(mail) or _says_replied(mail)))


def is_auto_reply(mail: Mail) -> bool:
    """`Auto-Submitted: auto-generated` alone is no sign: well-made application mail has it."""
    if _says_replied(mail) or mail.header("content-type").lower().startswith("multipart/report"):
        return True
    is_reply = _has(mail, "in-reply-to", "references")
    generated = mail.header("auto-submitted").lower().startswith("auto-")
    if _REPLY_SUBJECT.match(mail.subject):
        return is_reply or generated or mail.subject.startswith("Automatic reply:")
    by_rule = generated and _has(mail, "x-ms-exchange-inbox-rules-loop")
    return is_reply and (by_rule or _has_no_return_path(mail))


def reason(bounce: Mail) -> str:
    """What the server said, from the report's fields (RFC 3464) or else from its prose."""
    blocks = [part for part in mime.parse(bounce.raw).walk() if "action" in part]
    block = min(
        blocks, key=lambda each: each["action"].lower() != "failed", default=mime.parse(b"")
    )
    prose = _RETURNED_MAIL.split(bounce.text.replace("\r", ""), maxsplit=1)[0][:20_000]
    said = re.sub(r"^[\w-]+;", "", block.get("diagnostic-code", ""))
    if not said and (reply := _SMTP_REPLY.search(prose)):
        said = reply[0]
    if not said and (remark := _AFTER_ADDRESS.search(prose)):
        said = remark[1]
    said = " ".join((said or block.get("status", "no reason given")).split())
    action = block.get("action", "failed").lower()
    return said if action == "failed" else f"{action}: {said}"


def _has(mail: Mail, *names: str) -> bool:
    return any(name in names for name, _ in mail.headers)


def _has_no_return_path(mail: Mail) -> bool:
    return mail.header("return-path").replace(" ", "") == "<>"


def _says_replied(mail: Mail) -> bool:
    return (
        mail.header("auto-submitted").lower().startswith("auto-replied")
        or mail.header("precedence").lower() == "auto_reply"
        or _has(mail, "x-autoreply", "x-autorespond")
    )
