"""What a statement may set going in the server, judged by its text and that of the functions.

This only decides where to look for steps, and what to tell the user. Footprints come from locks.
"""

import re
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pytest_publishrace.postgres.monitor import Monitor
from pytest_publishrace.postgres.proxy.statements import LOCK_TIMEOUT
from pytest_publishrace.postgres.quiet import HELPER

# Each row is what sets it going, that thing's name, and its source.
_ROUTINES = f"""
    WITH routines AS (
        SELECT oid, proname, provolatile, concat_ws('; ', proconfig, CASE
            WHEN prolang IN (12, 13) THEN ''
            WHEN prosrc = '' THEN pg_get_function_sqlbody(oid)
            WHEN prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql'))
                THEN prosrc
            ELSE 'execute; execute' END) AS source
        FROM pg_proc WHERE oid >= 16384 AND NOT starts_with(proname, '{HELPER}'))
    SELECT 'call', proname, source FROM routines WHERE provolatile = 'v' AND source <> ''
    UNION ALL
    SELECT 'write', (SELECT relname FROM pg_class WHERE oid = tgrelid), source
    FROM pg_trigger JOIN routines ON routines.oid = tgfoid
    UNION ALL
    SELECT 'delete', (SELECT relname FROM pg_class WHERE oid = confrelid),
           'delete from ' || conrelid::regclass
    FROM pg_constraint WHERE confdeltype IN ('c', 'n', 'd')""".encode()
_NAME = rb'(?:"([^"]+)"|([\w$\x80-\xff]+))'
_CALL = re.compile(_NAME + rb"\s*\(")
_WORD = re.compile(_NAME)
_COMMENT = re.compile(rb"--[^\n]*")
_WRITE = re.compile(
    rb"\b(?:insert\s+into|delete\s+from|merge\s+into|update\s(?<!for update )(?<!key update )"
    rb"(?<!do update )[^;]{1,200}?\bset)\b"
)
_DYNAMIC = re.compile(rb"\bexecute\b")
_UNGATED = re.compile(
    rb"\b(?:select|perform)\b.*\bfrom\b|advisory|\b(?:commit|execute|lock)\b", re.S
)
_BETWEEN_STATEMENTS = re.compile(rb";|\b(?:then|loop)\s+(?=insert|update|delete|perform|select)")
_LOCKS_ROWS = re.compile(rb"\bfor\s+(?:no\s+key\s+)?(?:update|share)\b(?!.*\bskip\s+locked)", re.S)
_IS_A_WRITE = re.compile(rb"\s*(?:insert|update|delete|merge|with)\b")
_LOCKS_KEYS = re.compile(rb"\bfor\s+update\b|\bdelete\s+from\b")
_HANDLER = re.compile(rb"\b(?:when|or)\s+(?:sqlstate\s+')?(\w+)")
_CAUGHT_BY = {
    "deadlock": {b"others", b"deadlock_detected", b"transaction_rollback", b"40p01", b"40000"},
    "timeout": {b"others", b"lock_not_available", b"55p03", b"55000"},
}


class Reach(NamedTuple):
    is_a_write: bool = False
    """It is one INSERT, UPDATE, DELETE, MERGE or WITH, and calls nothing that writes."""
    has_parts: bool = False
    """A WITH that writes more than once."""
    writes_inside: bool = False
    is_coarse: bool = False
    """It has two reads, locks or commits with no write between them, and so no gate."""
    locks_keys: bool = False
    """It may take a lock that the check of a foreign key waits for."""
    locks_rows: bool = False
    """It may wait for each row that it reads."""
    is_sorted: bool = False
    names_lock_timeout: bool = False
    catches: frozenset[str] = frozenset()


class Routines:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def reach_of(self, sql: bytes) -> Reach:
        sql = _COMMENT.sub(b"", sql.lower()).strip(b"; \t\r\n")
        sources = self._set_going_by(sql)
        everything = b";".join([sql, *sources])
        is_script = b";" in sql or sql.startswith(b"do")
        inner = [*sources, sql] if is_script else sources
        is_a_write = bool(_IS_A_WRITE.match(sql)) and not is_script and not self._called_by(sql)
        is_with = sql.startswith(b"with")
        writes = any(_WRITE.search(text) or _DYNAMIC.search(text) for text in inner)
        handled = set(_HANDLER.findall(everything)) if b"exception" in everything else set()
        return Reach(
            is_a_write=is_a_write,
            has_parts=is_with and len(_WRITE.findall(sql)) > 1,
            writes_inside=writes or (is_with and bool(_WRITE.search(sql))),
            is_coarse=any(map(self._is_coarse, inner)),
            locks_keys=bool(_LOCKS_KEYS.search(everything)),
            locks_rows=bool(_LOCKS_ROWS.search(sql)),
            is_sorted=b"order by" in b" ".join(sql.split()),
            names_lock_timeout=any(map(LOCK_TIMEOUT.search, inner)),
            catches=frozenset(error for error, names in _CAUGHT_BY.items() if names & handled),
        )

    def _is_coarse(self, source: bytes) -> bool:
        ungated = [
            not _WRITE.search(part)
            for part in _BETWEEN_STATEMENTS.split(source)
            if _WRITE.search(part) or _UNGATED.search(part) or self._called_by(part)
        ]
        return any(one and other for one, other in pairwise(ungated))

    def _set_going_by(self, sql: bytes) -> list[bytes]:
        found: dict[bytes, None] = {}
        texts = [sql]
        while texts:
            text = texts.pop()
            sources = self._called_by(text)
            if _WRITE.search(text):
                causes = [b"write", b"delete"] if b"delete" in text else [b"write"]
                for name in sorted({quoted or bare for quoted, bare in _WORD.findall(text)}):
                    sources += [s for c in causes for s in self._sources.get((c, name), ())]
            texts += set(sources) - found.keys()
            found |= dict.fromkeys(sources)
        return list(found)

    def _called_by(self, text: bytes) -> list[bytes]:
        names = (quoted or bare for quoted, bare in _CALL.findall(text))
        return [source for name in names for source in self._sources.get((b"call", name), ())]

    @cached_property
    def _sources(self) -> dict[tuple[bytes | None, bytes], list[bytes]]:
        sources = defaultdict(list)
        for cause, name, source in self._monitor.rows(_ROUTINES):
            sources[cause, (name or b"").lower()].append(_COMMENT.sub(b"", source or b"").lower())
        return sources
