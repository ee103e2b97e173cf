"""The URLs that a reader could follow."""

import html
import itertools
import re
from collections.abc import Iterator

from linkify_it import LinkifyIt

from pytest_publishrace.mail.page import Page

_ORIGIN = r"(?:https?|(?<![a-z0-9])[a-z][a-z0-9+.-]{1,40}?(?<!http)(?<!https))://"
# Chinese, Japanese and Korean text follows a link with no space between.
_TEXT_GOES_ON = re.compile(
    r"(?<=[!-.0-<>-~])[\u3040-\u9fff\uac00-\ud7af]|(?<=/)(?:[をにへ]|から|[을를로]$|에서?$)"
)
_LINK = re.compile(
    rf"({_ORIGIN}(?:[^\s/@<>]{{1,200}}@)?(?:\[[\da-f:.]+\]|[\w-]+(?:\.[\w-]+)*|(?=/))(?::\d+)?)",
    re.I,
)
_BRACKETED = re.compile(rf"<\s?(?:URL:)?({_ORIGIN}[^<>]+)>", re.I)
# Only with its semicolon, or the parameter of `?a=1&copy=2` would become a sign.
_ENTITY = re.compile(r"&(?:amp|quot|apos|lt|gt|#\d{1,7}|#x[\da-f]{1,6});", re.I)
_PATH = re.compile(r"(?:[/?#][^\s<>|`]{0,10000})?")
_CONTINUATION = re.compile(r"(?=.*(?:[\d/=&%_]|[a-z][A-Z]))(?=.*[A-Za-z])[!-~]+")
_WRAP_WIDTHS = range(64, 81)
_LINKIFY = LinkifyIt()


def find(plain: str, page: Page) -> list[str]:
    """Those of the plain text first. Each is given once."""
    found = [link for link in _written(_unwrapped(plain)) if link not in page.images]
    for href, text in page.pieces:
        address = re.sub(r"[\t\r\n]", "", href).strip()  # as the URL Standard says
        found += [address] * bool(_LINK.match(address)) + list(_written(text))
    return list(dict.fromkeys(found))


def _written(text: str) -> Iterator[str]:
    text, end = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text), 0
    while origin := _LINK.search(text, end):
        rest = _PATH.match(text, origin.end())
        assert rest
        link, before = origin[0] + rest[0], text[origin.start() - 1 : origin.start()]
        if before + text[rest.end() : rest.end() + 1] != "<>":
            # The library knows where a path ends, but refuses hosts such as `web_1`.
            path = _LINKIFY.match_at_start(f"http://host{rest[0]}")
            link = origin[0] + (path.raw.removeprefix("http://host") if path else "")
            link = _TEXT_GOES_ON.split(link, maxsplit=1)[0]
            link = link.rstrip(":*.," + before * (before in ("_", "~")))
        yield link
        end = max(origin.start() + len(link), origin.end())


def _unwrapped(text: str) -> str:
    """Join the links that were broken across lines."""
    # Between angle brackets, line breaks are no part of a link (RFC 3986, appendix C).
    text = _BRACKETED.sub(lambda m: f"<{''.join(map(str.strip, m[1].splitlines()))}>", text)
    lines = [line.rstrip() for line in text.splitlines()]
    width = max(map(len, lines), default=0)
    if width not in _WRAP_WIDTHS:
        return text
    # A link that fills the longest line goes on, if what follows is no word and no other link.
    joined = lines[:1]
    for above, line in itertools.pairwise(lines):
        word = line.partition(" ")[0]
        cut = len(above) == width and "://" in joined[-1].rpartition(" ")[2] and above[-1] != ">"
        if cut and _CONTINUATION.fullmatch(word) and not _LINK.search(word):
            joined[-1] += line
        else:
            joined.append(line)
    return "\n".join(joined)
