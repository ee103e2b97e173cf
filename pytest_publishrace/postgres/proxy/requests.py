"""Groups a client's messages into requests of at most one statement each. No I/O."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.statements import LONGEST_SQL, Shape, shape_of

LARGEST_BATCH = 2**20
MOST_NAMES = 10_000
"""Statements, or portals, that are remembered. SQL and commits end them without a message."""
_WRITES = re.compile(rb"\s*(?:insert|update|delete|merge)\b", re.IGNORECASE)


@dataclass(slots=True)
class Prepared:
    sql: bytes
    types: tuple[int, ...] = ()


@dataclass(slots=True, eq=False)
class Request:
    """What the client sent, and what the server has answered so far."""

    body: bytes = b""
    """The messages, without the Sync or Flush that ends them."""
    ending: bytes = b""
    replies_due: int = 0
    simple: bool = False
    """ReadyForQuery follows without a Sync."""
    statement: Prepared | None = None
    bind: bytes = b""
    described: Prepared | None = None
    parsed: Prepared | None = None
    ours: bool = False
    """The proxy sent it, so the client must not see the replies."""

    tags: list[bytes] = field(default_factory=list)
    error: tuple[str, str] | None = None
    rows: int = 0
    first_row: bytes = b""

    @property
    def awaits_ready(self) -> bool:
        return self.simple or self.ending == wire.SYNC

    @property
    def values(self) -> Hashable:
        """The same whether or not the driver has prepared the statement."""
        sql = self.statement.sql if self.statement else b""
        return sql, *(wire.bound_values(self.bind) if self.bind and b"$" in sql else ())

    @property
    def changed_rows(self) -> bool:
        if self.rows and not self.tags and self.statement:  # a row limit leaves out the tag
            return bool(_WRITES.match(self.statement.sql))
        return any(_WRITES.match(tag) and not tag.endswith(b" 0") for tag in self.tags)

    @property
    def shape(self) -> Shape:
        statement = self.statement or self.parsed
        return shape_of(statement.sql if statement else b"")

    @property
    def only_prepares(self) -> bool:
        return self.statement is None and self.parsed is not None


COPY_DATA = Prepared(b"COPY data")
_UNKNOWN = Prepared(b"(a statement that SQL prepared or declared)")
_FUNCTION_CALL = Prepared(b"(a fast-path function call)")


class Batcher:
    """Keeps messages back until the client asks for an answer, as the server keeps its replies."""

    def __init__(self) -> None:
        self._prepared: dict[bytes, Prepared] = {}
        self._portals: dict[bytes, tuple[Prepared, bytes]] = {}
        self._batch: list[Request] = []
        self._open = Request()
        self._messages: list[bytes] = []
        self._size = 0

    @property
    def waiting(self) -> bool:
        return self._size > 0

    def drain(self) -> list[Request]:
        """What has come so far, although the client has not asked for an answer."""
        if self._messages:
            self._close()
        return self._take()

    def feed(self, raw: bytes) -> list[Request]:
        kind = raw[:1]
        if kind in b"SH":
            if self._messages or not self._batch:
                self._close()
            self._batch[-1].ending = raw
            return self._take()
        if kind in b"QF" and self._messages:
            self._close()
        self._messages.append(raw)
        self._size += len(raw)
        self._note(kind, raw, self._open)
        # A large statement stays with its Execute.
        can_end = kind in b"dE" or len(self._messages) > 8
        if kind in b"QFcf" or (can_end and self._size > LARGEST_BATCH):
            return self.drain()
        if kind == b"E":
            self._close()
        return []

    def _note(self, kind: bytes, raw: bytes, request: Request) -> None:
        if kind in b"PBDEC":
            request.replies_due += 1
        if kind == b"Q":
            request.statement = Prepared(raw[5 : min(len(raw) - 1, 5 + LONGEST_SQL)])
            request.simple = True
        elif kind == b"P":
            name, at = wire.text_at(raw, 5)
            sql, at = wire.text_at(raw, at)
            request.parsed = Prepared(sql[:LONGEST_SQL], wire.type_oids(raw, at))
            _remember(self._prepared, name, request.parsed)
        elif kind == b"B":
            portal, at = wire.text_at(raw, 5)
            statement = self._prepared.get(wire.text_at(raw, at)[0], _UNKNOWN)
            _remember(self._portals, portal, (statement, raw[:LONGEST_SQL]))
        elif kind == b"E":
            portal = wire.text_at(raw, 5)[0]
            request.statement, request.bind = self._portals.get(portal, (_UNKNOWN, b""))
        elif kind == b"D" and raw[5:6] == b"S":
            request.described = self._prepared.get(raw[6:-1])
        elif kind == b"C":
            (self._prepared if raw[5:6] == b"S" else self._portals).pop(raw[6:-1], None)
        elif kind == b"F":
            request.statement, request.simple = _FUNCTION_CALL, True
        elif kind in b"cf":
            request.statement, request.ending = COPY_DATA, wire.FLUSH

    def _close(self) -> None:
        self._open.body = b"".join(self._messages)
        self._batch.append(self._open)
        self._open, self._messages = Request(), []

    def _take(self) -> list[Request]:
        batch, self._batch, self._size = self._batch, [], 0
        return batch


def _remember(names: dict[bytes, Any], name: bytes, value: object) -> None:
    names.pop(name, None)
    names[name] = value
    if len(names) > MOST_NAMES:
        del names[next(iter(names))]
