"""A statement's parameters and its first row as text, for reports."""

import json
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress

from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import Format

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.requests import Request

LONGEST_VALUE, LONGEST_ROW = 200, 48
_KEY = re.compile(r"(?<![\w.:+-])\d{1,9}(?![\w.:+-])")
_NOT_QUOTED = {16, 20, 21, 23, 700, 701, 1700}  # boolean and the numbers
_JSON = {114, 3802}


def parameters_of(request: Request) -> list[str]:
    types = request.statement.types if request.statement else ()
    return [
        _literal(value, binary, types[index] if index < len(types) else 0)
        for index, (value, binary) in enumerate(wire.bound_values(request.bind))
    ]


def first_row_of(request: Request) -> str:
    """What fits of the kept DataRow. Binary results say nothing without their types."""
    if not (request.simple or request.bind.endswith(b"\0\0")):
        return ""
    values: list[str] = []
    for value in _cells(request.first_row):
        if value is None or len(", ".join([*values, value])) > LONGEST_ROW or "\0" in value:
            return ", ".join([*values, "..."]) if values else ""
        values.append(value)
    return "" if values == ["''"] else ", ".join(values)  # that is how void looks


def numbers_of(request: Request) -> Hashable:
    """The whole numbers by which it picks rows, and those that a query found."""
    sql = request.statement.sql.decode(errors="replace") if request.statement else ""
    condition = "".join(re.split(r"\bwhere\b", sql, maxsplit=1, flags=re.IGNORECASE)[1:])
    params = [p for n, p in enumerate(parameters_of(request), 1) if f"${n}" in condition]
    found = [] if request.changed_rows else [*filter(None, _cells(request.first_row))]
    return *_KEY.findall(condition), *(v for v in params + found if _KEY.fullmatch(v.strip("'")))


def _cells(raw: bytes) -> Iterator[str | None]:
    """None where the row was cut."""
    at = 7
    for _ in range(int.from_bytes(raw[5:7])):
        size = int.from_bytes(raw[at : at + 4], signed=True)
        start, at = at + 4, at + 4 + max(size, 0)
        if at > len(raw):
            yield None
            return
        yield "NULL" if size < 0 else raw[start:at].decode(errors="replace") or "''"


def _literal(value: bytes | None, binary: bool, oid: int) -> str:
    if value is None:
        return "NULL"
    text = _from_binary(value, oid) if binary else value.decode(errors="replace")
    if len(text) > LONGEST_VALUE:
        text = text[:LONGEST_VALUE] + "…"
    return text if oid in _NOT_QUOTED else "'" + text.replace("'", "''") + "'"


def _from_binary(value: bytes, oid: int) -> str:
    # The value may be cut short, or be the application's own mistake.
    with suppress(Exception):
        adapters = Transformer()
        loaded = adapters.get_loader(oid, Format.BINARY).load(value)
        if isinstance(loaded, bool) or oid in _JSON:
            return json.dumps(loaded, ensure_ascii=False)
        if not isinstance(loaded, bytes):
            dumped = adapters.get_dumper(loaded, PyFormat.TEXT).dump(loaded)
            return bytes(dumped or b"").decode().strip()
    text = value.decode(errors="replace")
    return text if text.isprintable() and "\ufffd" not in text else "\\x" + value.hex()
