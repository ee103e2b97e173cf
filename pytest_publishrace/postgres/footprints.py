"""Judges a finished request by its backend's locks before and after it. No I/O.

Text and command tags only say when the locks cannot be trusted, and when there is nothing to judge.
"""

import re

from pytest_publishrace.engine.footprint import EVERYTHING, NOTHING, Footprint
from pytest_publishrace.postgres.locks import ADVISORY, Locks
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.postgres.proxy.session import Session
from pytest_publishrace.postgres.proxy.sql_text import has_inner_semicolon
from pytest_publishrace.postgres.proxy.statements import LONGEST_SQL, Kind

_ONLY_LOCKS_TELL = frozenset(
    b"SELECT INSERT UPDATE DELETE MERGE FETCH MOVE DECLARE CLOSE SAVEPOINT RELEASE BEGIN START "
    b"SET SHOW".split()
)
"""Command tags of the statements whose locks name all that they touch."""
_CANNOT_COMMIT = re.compile(rb"\s*(?:select|insert|update|delete|merge|with)\b", re.IGNORECASE)
_CHANGES_SESSION = re.compile(rb"^\s*set\s(?!\s*local)|set_config\b(?!.*\btrue\b)", re.IGNORECASE)
# A caught exception gives up the locks of its block, and other languages can do anything.
_HIDES_LOCKS = re.compile(rb"\bexception\s*(?:when\b|--|/\*)|\blanguage\s+(?!'?plpgsql)", re.I)


def only_asks(request: Request, locks: Locks) -> bool:
    """Freeing an advisory lock, or LISTEN, leaves no lock behind either."""
    sql, tag = request.statement.sql if request.statement else b"", b"".join(request.tags[:1])
    if locks.read or locks.has_xid or locks.advisory or b"advisory" in sql or b"pg_notify" in sql:
        return False
    return tag == b"SET" or tag.startswith(b"SELECT")


def ends_transaction(request: Request) -> bool:
    return request.statement is None or request.shape.kind is Kind.END


def only_marks_a_savepoint(request: Request) -> bool:
    return request.tags in ([b"SAVEPOINT"], [b"RELEASE"]) and not request.error


def footprint_so_far(request: Request, before: Locks, after: Locks) -> Footprint:
    """Of a part of a statement. Its snapshot fixes what the rest sees, in tables not yet named."""
    sql = request.statement.sql if request.statement else b""
    if ends_transaction(request):
        return after.of_statement(before).union(before.of_commit())
    if not _CANNOT_COMMIT.match(sql) or has_inner_semicolon(sql):
        return EVERYTHING
    return after.of_statement(before).union(Footprint(-1, 0))


def footprint_of(request: Request, session: Session, before: Locks, after: Locks) -> Footprint:
    sql = request.statement.sql if request.statement else b""
    if request.error:
        undone = _CANNOT_COMMIT.match(sql) and not has_inner_semicolon(sql)
        return after.of_error(before) if undone else EVERYTHING
    if request.tags == [b"ROLLBACK"]:
        return before.of_rollback()
    if ends_transaction(request):
        return before.of_commit()
    if only_marks_a_savepoint(request):
        return NOTHING
    # Outside a transaction block a procedure may commit, and so give up its locks.
    is_clear = len(sql) < LONGEST_SQL and not _HIDES_LOCKS.search(sql)
    procedures = (b"CALL", b"DO" * is_clear) if session.status == b"T" else ()
    words = [tag.partition(b" ")[0] for tag in request.tags]
    told = all(word in _ONLY_LOCKS_TELL or word in procedures for word in words)
    if not told or not session.in_transaction or session.is_paused_midway:
        return EVERYTHING
    footprint = after.of_statement(before)
    # Whoever gets this connection next inherits its settings.
    return footprint.union(Footprint(0, ADVISORY)) if _CHANGES_SESSION.search(sql) else footprint
