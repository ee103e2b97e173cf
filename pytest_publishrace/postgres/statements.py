"""Tells a driver's housekeeping from an application's statements.

Text only ever decides that something is housekeeping when the whole of it matches. What a
statement touches is asked of Postgres.
"""

import re
import zlib
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

LONGEST_SQL = 4000
"""Bytes of a statement that are looked at and kept."""


class Kind(Enum):
    WORK = auto()
    SESSION = auto()
    """Nothing that another session could notice."""
    BEGIN = auto()
    END = auto()
    """COMMIT or ROLLBACK of the whole transaction."""
    RESET = auto()
    """A pool's clean-up, which matters only if the session holds advisory locks."""
    PING = auto()


class Shape(NamedTuple):
    kind: Kind
    signature: int
    """The same for two statements that differ only in their values."""
    can_wrap: bool
    """It means the same inside BEGIN and COMMIT, or fails there before it has an effect."""


def _pattern(text: str) -> re.Pattern[bytes]:
    return re.compile(text.encode(), re.IGNORECASE | re.DOTALL | re.VERBOSE)


_KINDS = {
    Kind.SESSION: _pattern(
        r"""| (deallocate|show|reset|set(?!\s+constraints)) \s .* | close\ all
        | select\ (pg_catalog\.)?(version|current_schema)\(\)
        | select\ set_config\('(timezone|jit)',[^()]*\)
        | select\ current_setting\('jit'\)\ as\ cur,\ set_config\('jit',[^()]*\)\ as\ new"""
    ),
    Kind.BEGIN: _pattern(r"(begin|start\s+transaction) [\w\s,]*"),
    Kind.RESET: _pattern(r"discard\ \w+ | unlisten\ \* | select\ pg_advisory_unlock_all\(\)"),
    Kind.END: _pattern(r"(commit|end|rollback|abort) (\s+(work|transaction))?"),
    Kind.PING: _pattern(r"select\ 1"),
}
_COMMENT = _pattern(r"('[^']*') | /\*.*?\*/ | --[^\n]*")
_VALUE = _pattern(r"(?:'[^']*(?:'|$))+ | -?\b\d[\w.]* | \b[a-z_]\w{0,63}?\d{3}\w*")
_LIST = _pattern(r"\?(\s*,\s*\$?\?)+")
_NAMED = _pattern(r"savepoint|release|rollback\s+to|declare|fetch|move|close")
_WRAPPED = _pattern(
    r"\(|(select|insert|update|delete|merge|with|execute|call|do|create|alter|drop|truncate)\b"
)


@lru_cache(maxsize=1024)
def shape_of(sql: bytes) -> Shape:
    """`sql` has at most LONGEST_SQL bytes."""
    text = _COMMENT.sub(rb"\1", sql).strip()
    named = _NAMED.match(text)
    outline = named[0] if named else _LIST.sub(b"?", _VALUE.sub(b"?", text))[: LONGEST_SQL // 8]
    kind = _kind_of(text) if len(sql) < LONGEST_SQL else Kind.WORK
    return Shape(kind, zlib.crc32(outline), bool(_WRAPPED.match(text)))


def _kind_of(text: bytes) -> Kind:
    kinds = {
        next((kind for kind, known in _KINDS.items() if known.fullmatch(part.strip())), Kind.WORK)
        for part in text.split(b";")
    } - {Kind.SESSION}
    if len(kinds) > 1:
        return Kind.WORK
    return kinds.pop() if kinds else Kind.SESSION
