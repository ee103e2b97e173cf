"""What one backend has yet to answer, and the state that its answers leave it in. No I/O."""

from collections import deque

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.requests import COPY_DATA, Request
from pytest_publishrace.postgres.proxy.statements import Kind

_ENDS_A_REPLY = b"123TnCIs"


class Backend:
    def __init__(self) -> None:
        self.to_server: list[bytes] = []
        self.key = b""
        """What cancels its statement."""
        self.status = b"I"
        self.logging_in = Request(simple=True)  # that ends with ReadyForQuery too
        self.flight = deque([self.logging_in])
        self._pid: Request | None = None
        self.unsynced = False
        """A statement has run since the last ReadyForQuery."""
        self.listening = False
        self._copying: Request | None = None
        self._skipping = False
        """After an error, the server ignores everything up to a Sync."""

    @property
    def is_paused_midway(self) -> bool:
        """The server would not take a statement of ours now."""
        return self._skipping or self._copying is not None or self.status == b"E"

    @property
    def pid(self) -> int:
        if self._pid:
            return int(self._pid.first_row[11:] or 0)
        return int.from_bytes(self.key[:4])

    def ask_for_pid(self) -> None:
        """A pooler makes up the one in the key."""
        self._pid = self.inject(b"SELECT pg_catalog.pg_backend_pid()")

    def inject(self, sql: bytes) -> Request:
        return self._send(Request(wire.query(sql), simple=True, ours=True))

    def ask(self, sql: bytes) -> Request:
        ending = wire.FLUSH if self.unsynced else wire.SYNC
        return self._send(Request(wire.aside(sql), ending, replies_due=5, ours=True))

    def ping(self) -> None:
        """A backend sends its pending notifications before it reports ready."""
        self._send(Request(ending=wire.SYNC, ours=True))

    def _interrupt(self) -> None:
        """Get out of a COPY, whose client sees it fail, or out of skipping."""
        needs_sync = self._skipping or (self._copying and not self._copying.simple)
        if self._copying:
            failure = wire.message(b"f", b"publishrace rolled it back\0")
            self._send(Request(failure, wire.FLUSH, statement=COPY_DATA))
        if needs_sync:
            self.ping()

    def _send(self, request: Request) -> Request:
        self.to_server += (request.body, request.ending)
        request.body = b""
        if request.statement is COPY_DATA:
            if self._copying or self.flight:  # some drivers do not wait to be asked for the data
                self.flight.append(request)
                self._end_copy(request)
        elif not self._copying:  # during a COPY the server ignores Sync
            self._skipping = self._skipping and request.ending != wire.SYNC
            if not self._skipping and (request.replies_due or request.awaits_ready):
                self.flight.append(request)
        return request

    def _follow(self, kind: bytes, raw: bytes, request: Request) -> None:
        """Note a message from the server that answers `request`."""
        if kind in _ENDS_A_REPLY:
            request.replies_due -= 1
            if request.statement and kind in b"CIs":
                self.unsynced = True
            if kind == b"C":
                self._on_tag(raw[5:-1], request)
            if request.replies_due == 0 and not request.awaits_ready:
                self._answered()
        elif kind == b"Z":
            self.status, self.unsynced, self._skipping = raw[5:6], False, False
            self._answered()
        elif kind == b"E":
            self._on_error(raw, request)
        elif kind == b"t" and request.described:
            request.described.types = wire.type_oids(raw, 5)
        elif kind == b"G":
            self._on_copy(request)
        elif kind == b"K":
            self.key = raw[5:]

    def _answered(self) -> None:
        flight = self.flight
        if flight:
            flight.popleft()
        while flight and flight[0].statement is COPY_DATA and not flight[0].replies_due:
            flight.popleft()  # its COPY never began

    def _on_tag(self, tag: bytes, request: Request) -> None:
        """In a pipeline, tags are all that tells of the transaction before the next Sync."""
        request.tags.append(tag)
        if tag in (b"BEGIN", b"START TRANSACTION"):
            self.status = b"T"
        elif tag in (b"COMMIT", b"ROLLBACK"):  # also the tags of AND CHAIN and TO SAVEPOINT
            self.status = b"I" if request.shape.kind is Kind.END else b"T"
        elif tag in (b"LISTEN", b"DISCARD ALL"):
            self.listening = tag == b"LISTEN"

    def _on_error(self, raw: bytes, request: Request) -> None:
        request.error = wire.error_fields(raw)
        copying, self._copying = self._copying, None
        if copying and copying.simple:
            self.flight.append(copying)
        elif copying or (self.flight and not request.simple):
            while self.flight and self.flight[0].ending != wire.SYNC:
                self.flight.popleft()
            self.unsynced, self._skipping = True, not self.flight

    def _on_copy(self, request: Request) -> None:
        """The client speaks next, and the server ignores a Sync that came with the statement."""
        self._copying, self.unsynced = request, True
        if self.flight:
            self.flight.popleft()
        while self.flight and self.flight[0].statement is not COPY_DATA:
            self.flight.popleft()
        if self.flight:
            self._end_copy(self.flight[0])

    def _end_copy(self, data: Request) -> None:
        if self._copying:
            data.simple, data.replies_due, self._copying = self._copying.simple, 1, None
