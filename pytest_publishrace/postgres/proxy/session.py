"""One client's conversation with its backend, and the means to hold it. No I/O.

A request passes three points where it can be held: before it is sent, before its implicit commit,
and before its reply is delivered.
"""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from itertools import takewhile

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.backend import Backend
from pytest_publishrace.postgres.proxy.held_query import HeldQuery
from pytest_publishrace.postgres.proxy.requests import COPY_DATA, Batcher, Request
from pytest_publishrace.postgres.proxy.statements import LOCK_TIMEOUT, LONGEST_SQL, Hold, hold_of

LARGEST_HELD_REPLY = 2**20
"""Rows beyond this flow on to the client. It is the end of a reply that lets the client go on."""
GATE_CODE = "PRG8E"
"""The SQLSTATE of the notice with which a backend says where in a statement it is."""
_FROM_A_GATE = f"\0C{GATE_CODE}\0".encode()


class Phase(Enum):
    FLOWING = auto()
    PARKED = auto()
    """The next request waits to be sent."""
    UNCOMMITTED = auto()
    """A request was sent. Its implicit commit waits, and so does its reply."""
    WITHHELD = auto()
    """A request was sent, and its reply waits."""
    COMMITTING = auto()
    """A request was let go, and its implicit commit follows as soon as it is answered."""


_WITH_COMMIT_DUE = {Phase.WITHHELD: Phase.UNCOMMITTED, Phase.FLOWING: Phase.COMMITTING}
_WITH_NONE_DUE = {due: phase for phase, due in _WITH_COMMIT_DUE.items()}
_LET_GO = {Phase.WITHHELD: Phase.FLOWING, Phase.UNCOMMITTED: Phase.COMMITTING}


class Session(Backend):
    def __init__(self) -> None:
        super().__init__()
        self.to_client: list[bytes] = []
        self.gate: Callable[[Request], bool] | None = None
        """Says whether a request must wait. Without a gate the session is transparent."""
        self.queue: deque[Request] = deque()
        self.phase = Phase.FLOWING
        self.victim = b""
        """Its statement is being cancelled, and the client is to get this error for it."""
        self.on_gate: Callable[[bytes], None] | None = None
        self.held_inside = False
        """Its backend waits at a gate, in the middle of a statement."""
        self.names_lock_timeout = False
        self._batcher = Batcher()
        self._reply: list[bytes] = []
        self._reply_size = 0
        self._held_query: HeldQuery | None = None
        self._refusing = False
        self._early: list[bytes] = []
        """A COPY's error, which in a race waits for the end of the data so as to repeat."""

    @property
    def parked(self) -> Request | None:
        return self.queue[0] if self.phase is Phase.PARKED else None

    @property
    def holds_a_reply(self) -> bool:
        return self.phase in _LET_GO

    @property
    def uncommitted(self) -> bool:
        return self.phase in _WITH_NONE_DUE

    @property
    def in_transaction(self) -> bool:
        return self.status != b"I" or self.unsynced or self.uncommitted or self.held_inside

    @property
    def holds_something(self) -> bool:
        held = self.phase is not Phase.FLOWING or self.queue or self._early
        return bool(held) or self._batcher.waiting

    def from_client(self, raw: bytes) -> None:
        if raw[:1] in b"QPB" and b"_timeout" in (text := raw[:LONGEST_SQL].lower()):
            self.names_lock_timeout |= bool(LOCK_TIMEOUT.search(text))
        self.queue.extend(self._batcher.feed(raw))

    def advance(self) -> None:
        """Send whatever may go."""
        if self._early and not self.gate:
            self._catch_up()
        if self.holds_a_reply:
            return
        if self.uncommitted and not self.flight:
            self.commit()
        if not self.gate and self._batcher.waiting:
            self.queue.extend(self._batcher.drain())
        while self.queue and not self.uncommitted:
            if self._refusing:
                self._refuse_next()
            elif not self.gate:
                self.phase = Phase.FLOWING
                self._send(self._next(flush=len(self.queue) == 1))
            elif self.flight or self.parked:
                return
            elif not self._skipping and self.gate(self.queue[0]):
                self.phase = Phase.PARKED
            else:
                self._send(self._without_commit(self._next(flush=True)))

    def start(self, hold_commit: bool) -> Request:
        """Send the parked request, and withhold its reply."""
        request, self.phase = self._next(flush=True), Phase.WITHHELD
        if self.status == b"I" and request.statement:
            if hold_commit and request.ending == wire.SYNC:
                self.phase, request.ending = Phase.UNCOMMITTED, wire.FLUSH
            elif request.body[:1] == b"Q" and not self.unsynced:
                self._hold_query(request, hold_commit)
        return self._send(request)

    def commit(self) -> Request:
        """End the implicit transaction that `start` kept open."""
        self._set_commit_due(False)
        held = self._held_query
        return self._send(held.commit if held else Request(ending=wire.SYNC))

    def deliver(self) -> None:
        self.phase = _LET_GO.get(self.phase, self.phase)
        self._flush_reply()
        self.advance()

    def roll_back(self, chain: bool) -> None:
        """Undo any transaction behind the client's back. Nothing may be in flight.

        With `chain` an empty one takes its place, for a client that believes it is still open.
        """
        self._interrupt()
        if self.in_transaction:
            self.inject(b"ROLLBACK AND CHAIN" if chain and self.status != b"I" else b"ROLLBACK")

    def refuse(self, reason: str) -> None:
        """After `roll_back`: answer the held request with an error that the server never saw."""
        if (parked := self.parked) and parked.statement is COPY_DATA:
            self.queue.popleft()  # the COPY has had its error
            self.phase = Phase.COMMITTING if self._held_query else Phase.FLOWING
            return
        self.phase, self._held_query = Phase.FLOWING if parked else self.phase, None
        self._refusing = not self.uncommitted and all(raw[:1] != b"Z" for raw in self._reply)
        self._reply = [*takewhile(lambda raw: raw[:1] not in b"CIsEZ", self._reply)]
        self._reply += [wire.error("XX000", reason), b"" if self._refusing else wire.IDLE]
        self._set_commit_due(False)

    def forget_requests(self) -> None:
        """The client or the server has gone."""
        self.queue.clear()
        self.phase = Phase.WITHHELD if self.holds_a_reply else Phase.FLOWING

    def from_server(self, raw: bytes) -> None:
        kind = raw[:1]
        if kind == b"N" and _FROM_A_GATE in raw:
            return self.on_gate(raw) if self.on_gate else None
        self.held_inside = self.held_inside and kind != b"E"
        is_fatal = kind == b"E" and b"\0VFATAL\0" in raw
        if not is_fatal and (self._early or (kind == b"E" and self._copying and self.gate)):
            return self._early.append(raw)
        request = self.flight[0] if self.flight else self._copying or Request()
        if kind == b"D":
            request.rows += 1
            request.first_row = request.first_row or raw[:200]
        else:
            if self.victim and kind in b"EZ":
                raw = self.victim if wire.error_fields(raw)[0] == "57014" else raw
                self.victim = b""
            self._follow(kind, raw, request)
            if kind == b"G":
                self._set_commit_due(False)  # the data comes first
        if request.ours:
            if kind not in b"AS" and not is_fatal:
                return
        elif held := self._held_query:
            raw = held.disguise(kind, raw, request)
            if held.answered:
                self._held_query = None
                self._set_commit_due(False)
            elif kind in b"CE" and held.is_for(request):
                self._set_commit_due(True)  # again, after a COPY
        if not (self.holds_a_reply or (is_fatal and self.parked)):
            self.to_client.append(raw)
        elif raw:
            self._reply.append(raw)
            self._reply_size += len(raw)
            if self._reply_size > LARGEST_HELD_REPLY and kind in b"DdN":
                self._flush_reply()

    def _set_commit_due(self, is_due: bool) -> None:
        self.phase = (_WITH_COMMIT_DUE if is_due else _WITH_NONE_DUE).get(self.phase, self.phase)

    def _send(self, request: Request) -> Request:
        super()._send(request)
        if self._early and not self._copying:
            self._catch_up()
        return request

    def _catch_up(self) -> None:
        early, self._early = self._early, []
        for raw in early:
            self.from_server(raw)

    def _next(self, flush: bool) -> Request:
        request = self.queue.popleft()
        if flush and request.replies_due and not request.ending:
            request.ending = wire.FLUSH  # or it would stay in flight
        return request

    def _without_commit(self, request: Request) -> Request:
        """Housekeeping at the end of a pipeline must not take the pipeline's commit with it."""
        if self.unsynced and request.statement and request.ending == wire.SYNC:
            request.ending = wire.FLUSH
            self.queue.appendleft(Request(ending=wire.SYNC))
        return request

    def _hold_query(self, request: Request, is_asked_for: bool) -> None:
        if not is_asked_for and request.shape.hold is not Hold.AFTER_ITS_DATA:
            return
        sql = request.body[5:-1]
        if (hold := hold_of(sql)) is not Hold.NOT:
            if hold is Hold.IN_A_BLOCK:
                self.inject(b"BEGIN")
            self.phase, self._held_query = Phase.UNCOMMITTED, HeldQuery(request, sql, hold)

    def _refuse_next(self) -> None:
        """As the server does after an error, ignore the rest of the batch."""
        if self.queue.popleft().awaits_ready:
            self._refusing = False
            self.to_client.append(wire.IDLE)

    def _flush_reply(self) -> None:
        self.to_client += self._reply
        self._reply.clear()
        self._reply_size = 0
