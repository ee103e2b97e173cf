"""Turns results and rows into lines of text whose values are still open to interpretation."""

import dataclasses
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

_DEPTH = 12
_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[T _]\d\d:\d\d(:\d\d([.,]\d+)?)?( ?Z| ?[+-]\d\d(:?\d\d)?)?"
    r"|datetime\.datetime\([\d, ]+"
    r"|\w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d"
    r"|(?<![0-9a-fA-F])20\d\d[01]\d[0-3]\d[T_-]?[0-2]\d[0-5]\d[0-5]\d(?![0-9a-fA-F])"
)
_EPOCH = re.compile(r"(?<![0-9a-zA-Z.])(\d{10})(\d{3}){0,3}(\.\d+)?(?![0-9a-zA-Z])")
_EPOCH_WINDOW = 400 * 86400
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Place(NamedTuple):
    """Where a value stands, the same in every run."""

    owner: str
    """A table, or an actor."""
    path: tuple[str, ...]
    """Columns, keys and attributes, from the outside in."""
    in_table: bool

    def within(self, step: str) -> "Place":
        return self._replace(path=(*self.path, step))


class Value(NamedTuple):
    place: Place
    text: str


Fact = tuple[str | Value, ...]


def outline(fact: Fact) -> str:
    """The text of a fact without what may be generated."""
    return "".join(part if isinstance(part, str) else "?" for part in fact)


def without_times(text: str) -> str:
    return _EPOCH.sub(lambda n: "<time>" if _is_recent(n) else n[0], _TIME.sub("<time>", text))


def times_in(text: str) -> list[str]:
    epochs = (number[0] for number in _EPOCH.finditer(text) if _is_recent(number))
    return [*(found[0] for found in _TIME.finditer(text)), *epochs]


def _is_recent(number: re.Match[str]) -> bool:
    return abs(int(number[1]) - time.time()) < _EPOCH_WINDOW


def describe(thing: Any, place: Place, outer: tuple[int, ...] = ()) -> Iterator[str | Value]:
    """Any object, read without calling code that might reach the database."""
    if id(thing) in outer or len(outer) > _DEPTH:
        yield "..."
        return
    outer = (*outer, id(thing))
    if isinstance(thing, bytes | bytearray | memoryview):
        try:
            thing = bytes(thing).decode()
        except UnicodeDecodeError:
            thing = thing.hex()

    if thing is None or isinstance(thing, bool | Enum):
        yield repr(thing)
    elif isinstance(thing, datetime):
        yield "<time>"
    elif isinstance(thing, int | float | Decimal | UUID):
        yield Value(place.within(f"<{type(thing).__name__}>"), without_times(str(thing)))
    elif isinstance(thing, str | PurePath):
        yield from _text(str(thing), place, outer)
    elif isinstance(thing, Mapping):
        yield from _mapping(thing, place, outer)
    elif isinstance(thing, Set):
        yield from _unordered([tuple(describe(item, place, outer)) for item in thing])
    elif isinstance(thing, Sequence) and not hasattr(thing, "_asdict"):
        is_record = not isinstance(thing, list)
        items = [
            tuple(describe(item, place.within(f"<{n}>") if is_record else place, outer))
            for n, item in enumerate(thing)
        ]
        yield from _joined("()" if is_record else "[]", items)
    elif (fields := _fields(thing)) is not None:
        yield type(thing).__name__
        yield from _joined(
            "()", [(f"{n}=", *describe(v, place.within(n), outer)) for n, v in fields]
        )
    else:
        yield Value(place, without_times(_MEMORY_ADDRESS.sub("", _repr(thing))))


def _text(text: str, place: Place, outer: tuple[int, ...]) -> Iterator[str | Value]:
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(text, parse_float=Decimal)
            yield from describe(parsed, place, outer)
            return
    quote = "" if place.in_table and len(place.path) == 1 else "'"
    yield from (quote, Value(place, without_times(text)), quote)


def _mapping(
    mapping: Mapping[Any, Any], place: Place, outer: tuple[int, ...]
) -> Iterator[str | Value]:
    entries: list[Fact] = []
    for key, item in mapping.items():
        if isinstance(key, str) and re.fullmatch(r"[A-Za-z_ -]+\d?", key):
            entries.append((f"{key}: ", *describe(item, place.within(key), outer)))
        else:  # the key is data
            described = describe(key, place.within("<key>"), outer)
            entries.append((*described, ": ", *describe(item, place.within("<item>"), outer)))
    yield from _unordered(entries)


def _unordered(items: list[Fact]) -> Iterator[str | Value]:
    def order(fact: Fact) -> tuple[str, ...]:
        texts = [part.text for part in fact if isinstance(part, Value)]
        return outline(fact), *reversed(texts)  # a generated key tends to come first

    return _joined("{}", sorted(items, key=order))


def _joined(brackets: str, items: Sequence[Fact]) -> Iterator[str | Value]:
    yield brackets[0]
    for number, item in enumerate(items):
        yield from (", ", *item) if number else item
    yield brackets[1]


def _fields(thing: Any) -> list[tuple[str, Any]] | None:
    """What an object is made of, or None if its repr says it best."""
    kind = type(thing)
    if isinstance(thing, BaseException):
        # The further lines of a driver's error hold process and transaction ids.
        said = [("message", str(thing).partition("\n")[0])]
        return said + [(n, v) for n, v in vars(thing).items() if isinstance(v, int | str)]
    if isinstance(thing, type) or kind.__module__ == "builtins":
        return None
    if hasattr(kind, "_asdict"):
        return list(thing._asdict().items())
    if hasattr(kind, "keys") and hasattr(kind, "items"):
        return [(str(name), value) for name, value in thing.items()]
    attributes = dict(getattr(thing, "__dict__", {}))
    if "status_code" in attributes or hasattr(kind, "status_code"):
        with suppress(Exception):
            return _response(thing)
    if dataclasses.is_dataclass(thing):
        compared = [f.name for f in dataclasses.fields(thing) if f.compare]
        if attributes:  # an ORM may not have loaded them all
            return [(name, attributes[name]) for name in compared if name in attributes]
    for base in kind.__mro__:
        for name, slot in vars(base).items():
            if type(slot).__name__ == "member_descriptor" and not name.startswith("__"):
                with suppress(AttributeError):
                    attributes[name] = slot.__get__(thing)
    public = {name: value for name, value in attributes.items() if not name.startswith("_")}
    if public or not any("__repr__" in vars(base) for base in kind.__mro__[:-1]):
        return sorted((public or attributes).items(), key=lambda field: field[0])
    return None


def _response(response: Any) -> list[tuple[str, Any]]:
    """An HTTP response of httpx, requests, Django, Flask or Starlette."""
    body = next(getattr(response, n) for n in ("content", "body", "data") if hasattr(response, n))
    location = [("location", to) for to in [response.headers.get("location")] if to]
    return [("status", response.status_code), *location, ("body", body)]


def _repr(thing: Any) -> str:
    try:
        return repr(thing)
    except Exception:
        return f"<{type(thing).__name__}>"
