"""A statement's parameters as text, for reports."""

import json
from contextlib import suppress

from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import Format

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.requests import Request

LONGEST_VALUE = 200
_NOT_QUOTED = {16, 20, 21, 23, 700, 701, 1700}  # boolean and the numbers
_JSON = {114, 3802}


def parameters_of(request: Request) -> list[str]:
    types = request.statement.types if request.statement else ()
    return [
        _literal(value, binary, types[index] if index < len(types) else 0)
        for index, (value, binary) in enumerate(wire.bound_values(request.bind))
    ]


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
