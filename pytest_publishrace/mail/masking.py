"""Keep links and one-time codes out of logs."""

import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from pytest_publishrace.masking import MASK, hide

_WORDS = re.compile(r"[a-z]{1,12}(?:[/_-][a-z]{1,12})*/?")
_SHAPES = re.compile(
    r"""
    (?P<kept> prl[0-9a-f]{16} | \b\d{4}-\d\d-\d\d\b | \b[45]\d\d[ -][45]\.\d+\.\d+ )
    | (?P<host> ://[\w.:-]*+(?![^\s/]*@) | :// ) \S+
    | \d(?:[\s-]?\d){3,}+(?![A-Za-z])
    | (?<![A-Za-z0-9]) (?:
        [A-Z0-9]{3,}(?:[ -][A-Z0-9]{3,})+ | [A-Z]{6,} | (?=[A-Za-z]*\d)[A-Za-z0-9]{4,}
    ) (?![A-Za-z0-9])
    """,
    re.X,
)


def masked(text: str) -> str:
    """Hide whatever has the shape of either. Labels, dates, SMTP statuses and hosts stay."""
    return _SHAPES.sub(lambda m: m["kept"] or (f"{m['host']}/" if m["host"] else "") + MASK, text)


def without(text: str, links: Collection[str] = (), codes: Iterable[str] = ()) -> str:
    """Hide these codes however they are grouped, and these links whole or token by token."""
    paths = {re.sub(r"^[^/]*//[^/?#@]*(?![^/]*@)/?", "", link, count=1) for link in links}
    paths |= {unquote(path) for path in paths}
    tokens = {word for path in paths for word in re.split(r"[/?#&=]", path)}
    secrets = [each for each in paths | tokens if len(each) >= 6 and not _WORDS.fullmatch(each)]
    secrets += [link for link in links if link.rstrip("/").count("/") > 2]  # more than a host
    text = hide(text, secrets)
    for code in codes:
        text = re.sub(r"[\s-]*".join(map(re.escape, code.replace("-", ""))), MASK, text)
    return text
