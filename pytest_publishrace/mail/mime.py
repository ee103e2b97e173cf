"""Turn MIME into text as mail clients do. No input makes it raise."""

import re
from contextlib import suppress
from email import message_from_bytes
from email.errors import HeaderParseError, MessageError
from email.header import decode_header
from email.message import Message
from email.parser import BytesHeaderParser
from email.policy import Compat32

import webencodings

# Decoding takes quadratic time, and anyone can send mail to an inbox.
_LONGEST_HEADER = 16_000
_WORD = r"=\?[^?\s]{1,60}\?[bBqQ]\?[ ->@-~]{0,2000}\?="
# Neighbours are decoded together, since senders split a character between two words.
_WORDS = re.compile(rf"{_WORD}(?:\s*{_WORD}){{0,200}}")
_AS_IT_CAME = Compat32(linesep="\r\n", max_line_length=None, mangle_from_=False)


class _Lenient(Compat32):
    """The newer policies raise many kinds of error on a malformed header."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        text = decode(value[:_LONGEST_HEADER].encode("utf-8", "surrogateescape"))
        return re.sub(r"[\r\n]", "", text).strip()


def parse(raw: bytes) -> Message:
    try:
        return message_from_bytes(raw.removeprefix(b"\xef\xbb\xbf"), policy=_Lenient())
    except (
        RecursionError,
        TypeError,
        ValueError,
    ):  # parts nested without end, or an unreadable boundary
        return parse_head(raw)


def parse_head(raw: bytes) -> Message:
    head = re.split(rb"\n\r?\n", raw.removeprefix(b"\xef\xbb\xbf"), maxsplit=1)[0]
    return BytesHeaderParser(policy=_Lenient()).parsebytes(head)


def decode(data: bytes, charset: str | None = None) -> str:
    """By the labels of the WHATWG Encoding Standard. Without a known one, it is UTF-8."""
    return webencodings.decode(data, webencodings.lookup(charset or "") or webencodings.UTF8)[0]


def decode_words(text: str) -> str:
    """Decode the =?charset?...?= words of a header."""

    def decoded(match: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            return "".join(
                decode(data, (charset or "").partition("*")[0])
                for data, charset in decode_header(re.sub(r"[\r\n]", "", match[0]))
            )
        return match[0]

    return _WORDS.sub(decoded, text)


def parameter(part: Message, name: str, header: str = "content-type") -> str:
    try:
        value = part.get_param(name, "", header)
    except (TypeError, ValueError):  # continuations that are numbered wrongly
        return ""
    if isinstance(value, tuple):
        return decode(value[2].encode("latin-1", "replace"), value[0])
    return decode_words(value)


def content(part: Message) -> bytes:
    if part.is_multipart():  # an enclosed message
        with suppress(MessageError, RecursionError, ValueError):
            return b"".join(each.as_bytes(policy=_AS_IT_CAME) for each in children(part))
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def text_of(part: Message) -> str:
    text = decode(content(part), parameter(part, "charset"))
    if parameter(part, "format").lower() == "flowed":  # RFC 3676
        space = "" if parameter(part, "delsp").lower() == "yes" else " "
        return re.sub(r"(?m)(?<!^--) \r?\n(?![\r\n])", space, re.sub(r"(?m)^ ", "", text))
    return text


def transcript(message: Message) -> str:
    """Every header and every text, also of the messages that this one encloses."""
    lines = []
    for part in message.walk():
        lines += [f"{name}: {value}" for name, value in part.items()]
        if part.get_content_maintype() == "text":
            lines.append(text_of(part))
    return decode_words("\n".join(lines))


def sort_parts(message: Message) -> tuple[list[Message], list[Message]]:
    """The parts that make up the body, and the attachments. A page's own images are neither."""
    bodies: list[Message] = []
    attachments = []
    todo = [(message, "")]
    while todo:
        part, within = todo.pop()
        kind = part.get_content_type()
        if part.get_content_maintype() == "multipart" and part.is_multipart():
            todo += [(each, kind) for each in reversed(children(part))]
        elif part.get_content_disposition() == "attachment":
            attachments.append(part)
        elif kind in ("text/plain", "text/html") and not (bodies and filename(part)):
            bodies.append(part)
        elif within != "multipart/related" and (filename(part) or within == "multipart/mixed"):
            attachments.append(part)
    return bodies, attachments


def children(part: Message) -> list[Message]:
    payload = part.get_payload() if part.is_multipart() else []
    return [each for each in payload if isinstance(each, Message)]


def filename(part: Message) -> str:
    return parameter(part, "filename", "content-disposition") or parameter(part, "name")
