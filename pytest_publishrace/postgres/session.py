"""One client's conversation with its backend, and the means to hold it. No I/O.

A request passes three points where it can be held: before it is sent (`parked`), before its
implicit commit (`uncommitted`), and before its reply is delivered (`withheld`).
"""

from collections import deque
from collections.abc import Callable

from pytest_publishrace.postgres import wire
from pytest_publishrace.postgres.requests import COPY_DATA, Batcher, Request

LARGEST_HELD_REPLY = 2**20
"""Rows beyond this flow on to the client. It is the end of a reply that lets the client go on."""
_ENDS_A_REPLY = b"123TnCIs"
_NEEDS_NO_BLOCK = ("25001", "2D000")  # such as CREATE INDEX CONCURRENTLY, or COMMIT in a procedure
_BEGINS = (b"BEGIN", b"START TRANSACTION")
_DEADLOCK = wire.error("40P01", "deadlock detected")


class Session:
    def __init__(self) -> None:
        self.to_server: list[bytes] = []
        self.to_client: list[bytes] = []
        self.gate: Callable[[Request], bool] | None = None
        """Says whether a request must wait. Without a gate the session is transparent."""
        self.pid = 0
        self.status = b"I"
        self.queue: deque[Request] = deque()
        self.flight = deque([Request(simple=True)])  # logging in ends with ReadyForQuery too
        self.parked: Request | None = None
        self.withheld = False
        self.uncommitted = False
        self.unsynced = False
        """A statement has run since the last ReadyForQuery."""
        self.listening = False
        self.victim = False
        """Its statement is being cancelled to end a deadlock."""
        self._batcher = Batcher()
        self._reply: list[bytes] = []
        self._reply_size = 0
        self._wrapped: Request | None = None
        self._copying: Request | None = None
        self._skipping = False

    @property
    def in_transaction(self) -> bool:
        return self.status != b"I" or self.unsynced or self.uncommitted

    @property
    def is_paused_midway(self) -> bool:
        """The server would not take a statement of ours now."""
        return self._skipping or self._copying is not None or self.status == b"E"

    def from_client(self, raw: bytes) -> None:
        if raw[:1] == b"p":
            self.to_server.append(raw)
        else:
            self.queue.extend(self._batcher.feed(raw))

    def advance(self) -> None:
        """Send whatever may go."""
        if self.withheld:
            return
        if self.uncommitted and not self.flight:
            self.commit()
        while self.queue and not self.uncommitted:
            if self.gate and (self.flight or self.parked):
                return
            if self.gate and not self._skipping and self.gate(self.queue[0]):
                self.parked = self.queue[0]
                return
            self.parked = None
            request = self.queue.popleft()
            if self.gate and not request.ending and request.replies_due:
                request.ending = wire.FLUSH
            self._send(request)

    def start(self, hold_commit: bool) -> Request:
        """Send the parked request, and withhold its reply."""
        request, self.parked, self.withheld = self.queue.popleft(), None, True
        hold_commit = hold_commit and self.status == b"I" and request.statement is not None
        if request.simple and hold_commit and request.shape.can_wrap and not self.unsynced:
            self.inject(b"BEGIN")
            self.uncommitted, self._wrapped = True, request
        elif request.ending == wire.SYNC and hold_commit:
            self.uncommitted, request.ending = True, wire.FLUSH
        elif not request.simple and not request.ending:
            request.ending = wire.FLUSH
        self._send(request)
        return request

    def commit(self) -> Request:
        """End the implicit transaction that `start` kept open."""
        self.uncommitted = False
        if self._wrapped:
            return self._send(Request(wire.query(b"COMMIT"), simple=True))
        return self._send(Request(ending=wire.SYNC))

    def deliver(self) -> None:
        self.withheld = False
        self._flush_reply()
        self.advance()

    def inject(self, sql: bytes) -> Request:
        return self._send(Request(wire.query(sql), simple=True, ours=True))

    def ask(self, sql: bytes) -> Request:
        ending = wire.FLUSH if self.unsynced else wire.SYNC
        return self._send(Request(wire.aside(sql), ending, replies_due=5, ours=True))

    def ping(self) -> None:
        """A backend sends its pending notifications before it reports ready."""
        self._send(Request(ending=wire.SYNC, ours=True))

    def roll_back(self, chain: bool) -> None:
        """Undo any transaction behind the client's back. Nothing may be in flight.

        With `chain` an empty one takes its place, for a client that believes it is still open.
        """
        if self._copying:
            self.to_server.append(wire.message(b"f", b"rolled back\0"))
            self._send(Request(simple=self._copying.simple, ours=True))
        if self._skipping or (self._copying and not self._copying.simple):
            self.ping()
        self._copying = None
        if self.in_transaction:
            self.inject(b"ROLLBACK AND CHAIN" if chain and self.status != b"I" else b"ROLLBACK")

    def refuse(self, reason: str) -> None:
        """Answer the held request with an error that the server never saw."""
        ready = self.uncommitted
        del self._reply[-1:]  # the tag of a statement that has run
        while self.queue and not ready:
            ready = self.queue.popleft().awaits_ready
        self.parked, self.uncommitted, self._wrapped = None, False, None
        self._reply += [wire.error("XX000", reason), wire.IDLE if ready else b""]

    def _send(self, request: Request) -> Request:
        self.to_server.append(request.body + request.ending)
        if request.statement is COPY_DATA and self._copying:
            request.simple, request.replies_due = self._copying.simple, 1
            self.to_server.append(wire.FLUSH)
            self._copying = None
        if request.awaits_ready or (request.replies_due and not self._skipping):
            self.flight.append(request)
        if request is not self._wrapped:
            request.body = b""
        return request

    def from_server(self, raw: bytes) -> None:
        kind = raw[:1]
        request = self.flight[0] if self.flight else Request()
        if kind == b"D":
            request.rows += 1
            request.first_row = request.first_row or raw[:200]
        elif kind == b"Z":
            raw = self._on_ready(raw, request)
        else:
            raw = self._on_other(kind, raw, request)
        if not raw or (request.ours and kind not in b"AS"):
            return
        self._reply.append(raw)
        self._reply_size += len(raw)
        if not self.withheld or (kind in b"Dd" and self._reply_size > LARGEST_HELD_REPLY):
            self._flush_reply()

    def _on_other(self, kind: bytes, raw: bytes, request: Request) -> bytes:
        if kind in _ENDS_A_REPLY:
            request.replies_due -= 1
            if request.statement and kind in b"CIs":
                self.unsynced = True
            if kind == b"C":
                self._on_tag(raw[5:-1], request)
                if self._wrapped and not request.statement:
                    return b""
            if request.replies_due == 0 and not request.awaits_ready:
                self.flight.popleft()
        elif kind == b"E":
            return self._on_error(raw, request)
        elif kind == b"N" and self._wrapped and wire.error_fields(raw)[0] == "25001":
            return b""  # the client's own BEGIN, inside ours
        elif kind == b"t" and request.described:
            request.described.types = wire.type_oids(raw, 5)
        elif kind == b"G":
            self._on_copy(request)
        elif kind == b"K":
            self.pid = wire.backend_pid(raw)
        elif kind == b"R":
            return wire.without_channel_binding(raw)
        return raw

    def _on_tag(self, tag: bytes, request: Request) -> None:
        request.tags.append(tag)
        if tag in _BEGINS:
            self.status = b"T"
        elif tag in (b"COMMIT", b"ROLLBACK"):
            self.status = b"I"
        elif tag in (b"LISTEN", b"DISCARD ALL"):
            self.listening = tag == b"LISTEN"

    def _on_error(self, raw: bytes, request: Request) -> bytes:
        if self.victim and wire.error_fields(raw)[0] == "57014":
            raw = _DEADLOCK
        self.victim = False
        request.error = wire.error_fields(raw)
        if self._wrapped and not request.statement and self._reply:
            self._reply.pop()  # a failed implicit commit takes the place of the statement's tag
        if self._copying:
            self._skipping, self._copying = not self._copying.simple, None
        elif self.flight and not request.simple:
            self._skipping = True  # the server now ignores everything up to a Sync
            while self.flight and self.flight[0].ending != wire.SYNC:
                self.flight.popleft()
        return raw

    def _on_copy(self, request: Request) -> None:
        """The client speaks next, and the server ignores a Sync that came with the statement."""
        self._copying, self.unsynced = request, True
        self.uncommitted, self._wrapped = False, None
        if self.flight:
            self.flight.popleft()

    def _on_ready(self, raw: bytes, request: Request) -> bytes:
        self.status, self.unsynced, self._skipping = raw[5:6], False, False
        if self.flight:
            self.flight.popleft()
        if request is self._wrapped:
            if request.error and request.error[0] in _NEEDS_NO_BLOCK and len(self._reply) == 1:
                self._reply.clear()
                request.error, self.uncommitted, self._wrapped = None, False, None
                self.inject(b"ROLLBACK")
                self._send(request)
                return b""
            if self.status != b"I" and not any(tag in _BEGINS for tag in request.tags):
                return b""
            self.uncommitted = False
        if not request.ours:
            self._wrapped = None
        return raw

    def _flush_reply(self) -> None:
        self.to_client += self._reply
        self._reply.clear()
        self._reply_size = 0
