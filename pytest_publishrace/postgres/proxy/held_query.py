"""Parts a simple query from its commit, so that neither the client nor the query can tell."""

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.requests import COPY_DATA, Request
from pytest_publishrace.postgres.proxy.sql_text import statements_in
from pytest_publishrace.postgres.proxy.statements import Hold


class HeldQuery:
    def __init__(self, request: Request, sql: bytes, hold: Hold) -> None:
        """Rewrites `request`. For Hold.IN_A_BLOCK the caller sends BEGIN first."""
        self._request, self._has_own_commit = request, hold is Hold.BEFORE_ITS_COMMIT
        self._tag = b""
        """The last statement's, which Postgres sends only once it has committed."""
        self.answered = False
        if hold in (Hold.BEFORE_SYNC, Hold.AFTER_ITS_DATA):
            request.body, request.ending = wire.extended(sql), wire.FLUSH
            request.simple, request.replies_due = False, 4
            self.commit = Request(ending=wire.SYNC)
        else:
            self.commit = Request(wire.query(b"COMMIT"), simple=True)
        if self._has_own_commit and (statements := statements_in(sql)):
            request.body = wire.query(sql[: statements[-1].start])

    def is_for(self, request: Request) -> bool:
        return request is self._request or request.statement is COPY_DATA

    def disguise(self, kind: bytes, raw: bytes, request: Request) -> bytes:
        """What the client gets for this message from the server."""
        if self.is_for(request):
            return self._of_query(kind, raw)
        self.answered = kind == b"Z"
        if kind == b"N" or self._has_own_commit:
            return raw
        if kind == b"C":
            return b""
        tag, self._tag = self._tag, b""
        return raw if kind == b"E" else tag + raw

    def _of_query(self, kind: bytes, raw: bytes) -> bytes:
        if self._has_own_commit:
            self.answered = kind == b"Z" and raw[5:] != b"T"  # an error skips the COMMIT
            return raw if kind != b"Z" or self.answered else b""
        if kind in b"12nZ":
            return b""
        if kind == b"S":
            return raw
        tag, self._tag = self._tag, raw if kind == b"C" else b""
        return tag if kind == b"C" else tag + raw
