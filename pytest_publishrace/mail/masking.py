"""Keep links and one-time codes out of logs. Whatever has the shape of one is hidden."""

import re

_MASK = "***"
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
    """Labels, dates, SMTP status codes and the hosts of links stay."""
    return _SHAPES.sub(lambda m: m["kept"] or (f"{m['host']}/" if m["host"] else "") + _MASK, text)
