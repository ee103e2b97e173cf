"""Tells a driver's housekeeping from an application's statements.

Text only ever decides that something is housekeeping when the whole of it matches. What a
statement touches is asked of Postgres.
"""

import re
import zlib
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from pytest_publishrace.postgres.proxy.sql_text import has_inner_semicolon, statements_in

LONGEST_SQL = 8000
"""Bytes of a statement that are looked at and kept."""
LONGEST_SCRIPT = 2**20
"""A longer string with a semicolon in it commits when Postgres would commit it."""
_DIGESTED = 500
LOCK_TIMEOUT = re.compile(rb"(?<!dead)lock_timeout", re.IGNORECASE)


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


class Hold(Enum):
    """How the commit of a simple query can wait without a change to its meaning."""

    NOT = auto()
    BEFORE_SYNC = auto()
    """One statement means the same in the extended protocol, where Sync commits it."""
    AFTER_ITS_DATA = auto()
    """The same for a COPY, which writes only when its data comes."""
    IN_A_BLOCK = auto()
    """Several run as if between BEGIN and COMMIT anyway."""
    BEFORE_ITS_COMMIT = auto()
    """The string is a whole transaction."""


class Shape(NamedTuple):
    kind: Kind
    signature: int
    """The same for two statements that differ only in their values."""
    digest: int
    """Of its beginning alone, as stored schedules have it."""
    hold: Hold


def _pattern(text: str) -> re.Pattern[bytes]:
    return re.compile(text.encode(), re.IGNORECASE | re.DOTALL | re.VERBOSE)


_GIVEN = r"(?:'[^'\\]*'|\$?\d+)(?:::\w+)?"
_COLUMN = r"[\w.:]+(?:\ as\ \w+)?"
_TYPE_IS = rf"""[\w.]+\ (?:=|in)\ (?:{_GIVEN} | (?:to_regtype)?\({_GIVEN}(?:,\ ?{_GIVEN})*\))"""
# A driver asks how a type is built. Whether one exists is a migration's question.
_TYPE_LOOKUP = rf"""select\ (?=.*(?:typarray|typelem)|t\.oid,\ t\.typname\ )
    {_COLUMN}(?:,\ {_COLUMN})*\ from\ (?:pg_catalog\.)?pg_type(?:\ as)?(?:\ t)?
    (?:(?:\ left|\ inner)?\ join\ (?:pg_catalog\.)?pg_(?:namespace|range)(?:\ as)?\ \w+
        \ on\ \(?[\w.]+\ =\ [\w.]+\)?)?
    \ where\ {_TYPE_IS}(?:\ (?:and|or)\ {_TYPE_IS})*(?:\ order\ by\ [\w.]+)?"""
# These decide which rows the next user of the connection sees.
_TENANT = r"(?:session\ )?(?:search_path|schema|role|authorization|\w+\.\w+)"
_KINDS = {
    Kind.SESSION: _pattern(
        rf"""(?:deallocate|show|reset|set(?!\ (?:constraints|transaction\ snapshot|{_TENANT})))\ .*
        | close\ all | select\ (?:pg_catalog\.)?(?:version|current_schema)\(\)
        | select\ (?:current_setting\('jit'\)\ as\ cur,\ )?(?:pg_catalog\.)?
            set_config\('(?:timezone|jit)',\ ?{_GIVEN},\ ?false\)(?:\ as\ new)?
        | {_TYPE_LOOKUP}
        | with\ recursive\ typeinfo_tree\(\ oid,\ ns,\ name,\ kind,\ basetype,\ elemtype,
            (?!.*\b(?:insert|update|delete|merge)\b).*\ from\ typeinfo_tree\ order\ by\ depth\ desc
        """
    ),
    Kind.BEGIN: _pattern(r"(?:begin|start\ transaction)(?:\ [\w\ ,]*)?"),
    Kind.RESET: _pattern(r"discard\ \w+ | unlisten\ \* | select\ pg_advisory_unlock_all\(\)"),
    Kind.END: _pattern(r"(?:commit|end|rollback|abort)(?:\ (?:work|transaction))?"),
    Kind.PING: _pattern(r"select\ 1(?:\ ?\+\ ?1)?(?:\ as\ \w+)?"),
}
_VALUE = _pattern(r"(?:'[^']*(?:'|$))+ | -?\b\d[\w.]* | \b[a-z_]\w{0,63}?\d{3}\w*")
_LIST = _pattern(r"\?(\s*,\s*\$?\?)+")
_NAMED = _pattern(r"savepoint|release|rollback\s+to|declare|fetch|move|close")
_COMMIT = _pattern(r"(?:commit|end)(?:\s+(?:work|transaction))?")
# They end or need a transaction block, or differ between the two protocols.
_CAN_WAIT = _pattern(
    r"""(?!(?:begin|start|commit|end|rollback|abort|savepoint|release|prepare|fetch)\b)
    [a-z(]"""
)


@lru_cache(maxsize=1024)
def shape_of(sql: bytes) -> Shape:
    """`sql` has at most LONGEST_SQL bytes."""
    texts = _texts(sql)
    text = sql.strip() if texts is None else b";".join(texts)
    named = _NAMED.match(text)
    outline = named[0] if named else _LIST.sub(b"?", _VALUE.sub(b"?", text))
    kind = Kind.WORK if texts is None or len(sql) >= LONGEST_SQL else _kind_of(texts)
    return Shape(kind, zlib.crc32(outline), zlib.crc32(outline[:_DIGESTED]), _hold(sql, texts))


def hold_of(sql: bytes) -> Hold:
    """For a string of any length."""
    if len(sql) <= LONGEST_SQL or not has_inner_semicolon(sql):
        return shape_of(sql[:LONGEST_SQL]).hold
    return _hold(sql, _texts(sql)) if len(sql) <= LONGEST_SCRIPT else Hold.NOT


def _texts(sql: bytes) -> list[bytes] | None:
    statements = statements_in(sql)
    return None if statements is None else [statement.text for statement in statements]


def _kind_of(texts: list[bytes]) -> Kind:
    kinds = set()
    for text in texts:
        text = b" ".join(text.split())
        kinds.add(next((kind for kind, one in _KINDS.items() if one.fullmatch(text)), Kind.WORK))
    kinds.discard(Kind.SESSION)
    if len(kinds) > 1:
        return Kind.WORK
    return kinds.pop() if kinds else Kind.SESSION


def _hold(sql: bytes, texts: list[bytes] | None) -> Hold:
    if texts is None:
        texts = [] if has_inner_semicolon(sql) else [sql.lstrip()]
    if any(text[:4].lower() == b"copy" for text in texts):
        return Hold.AFTER_ITS_DATA if len(texts) == 1 else Hold.NOT
    if texts and all(map(_CAN_WAIT.match, texts)):
        return Hold.BEFORE_SYNC if len(texts) == 1 else Hold.IN_A_BLOCK
    is_whole = len(texts) > 2 and _kind_of(texts[:1]) is Kind.BEGIN and _COMMIT.fullmatch(texts[-1])
    can_wait = is_whole and all(map(_CAN_WAIT.match, texts[1:-1]))
    return Hold.BEFORE_ITS_COMMIT if can_wait else Hold.NOT
