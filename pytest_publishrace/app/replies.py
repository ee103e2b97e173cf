"""Places in a reply, such as `body.error.code`, and conditions on them. No I/O."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_publishrace.app.table import Entry, suggest
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.templates import as_text

HTTP_PARTS = ("status", "header", "body")
MISSING: Any = object()
_TO_THE_LOGIN = (302, 303, 307, 401, 403)


class LoggedOut(PublishraceError):
    """A reply that the table has no use for may mean that the login is not accepted."""


@dataclass(frozen=True, repr=False)
class Reply:
    parts: Mapping[str, Any]
    summary: str
    """One line for messages, without secrets."""

    def refusal(self, problem: str) -> PublishraceError:
        """The error for a reply that was not expected."""
        if self.parts["status"] not in _TO_THE_LOGIN:
            return PublishraceError(problem)
        return LoggedOut(
            f"{problem}\nIf the login is the cause: it must outlast one check, and with "
            "`instances` it must not be kept in the memory of one process."
        )


@dataclass(frozen=True)
class Place:
    key: str
    """The key in the configuration that names this place."""
    path: tuple[str, ...]
    pattern: re.Pattern[str] | None = None

    def __str__(self) -> str:
        return ".".join(self.path)

    def find(self, reply: Reply) -> Any:
        value: Any = reply.parts
        for name in self.path:
            if isinstance(value, list) and re.fullmatch(r"-?[0-9]+", name):
                value = value[int(name)] if -len(value) <= int(name) < len(value) else MISSING
            else:
                value = value.get(name, MISSING) if isinstance(value, Mapping) else MISSING
        return value

    def read(self, reply: Reply) -> Any:
        """None stands for missing, null and empty alike."""
        value = self.find(reply)
        if value in (MISSING, None, "", [], {}):
            return None
        if self.pattern is None:
            return value
        found = self.pattern.search(text_of(value))
        return found and found[min(1, self.pattern.groups)]


@dataclass(frozen=True)
class Test:
    place: Place
    among: frozenset[str] | None = None
    present: bool = True

    def passes(self, reply: Reply) -> bool:
        value = self.place.read(reply)
        if self.among is None:
            return (value is not None) == self.present
        return ("" if value is None else text_of(value)) in self.among


@dataclass(frozen=True)
class Condition:
    """It holds when all the tests of one alternative pass."""

    alternatives: tuple[tuple[Test, ...], ...]

    def holds(self, reply: Reply) -> bool:
        return any(all(test.passes(reply) for test in tests) for tests in self.alternatives)

    @property
    def places(self) -> list[Place]:
        return [test.place for tests in self.alternatives for test in tests]


def text_of(value: object) -> str:
    nested = isinstance(value, dict | list)
    return json.dumps(value, ensure_ascii=False) if nested else as_text(value)


def read_place(entry: Entry, parts: Collection[str] = HTTP_PARTS) -> Place:
    """Either "body.id", or { from = "header.Location", matches = "/([0-9]+)$" }."""
    if isinstance(entry.required(str, dict, example='"body.id"'), str):
        return _place(entry, entry.value, parts)
    path = entry.only(("from", "matches"))["from"].required(str, example='"header.Location"')
    return _place(entry, path, parts, entry["matches"])


def read_condition(entry: Entry, besides: Collection[str] = ()) -> Condition:
    alternatives = []
    for one in entry.each():
        one.required(dict, example='{ status = 409, body.code = "busy" }')
        named = [(name, part) for name, part in one.items() if name not in besides]
        if not named:
            raise one.error("has no condition; add one, such as status = 409")
        alternatives.append(tuple(test for name, part in named for test in _tests(part, name)))
    return Condition(tuple(alternatives))


def _tests(entry: Entry, path: str) -> Iterator[Test]:
    if entry.value in ([], {}):
        raise entry.error("is empty; give the value to look for")
    if not isinstance(entry.value, dict):
        values = [as_text(one.optional(str, int, float, bool)) for one in entry.each()]
        if path == "status" and not all(re.fullmatch("[1-5][0-9][0-9]", one) for one in values):
            raise entry.error(
                "must be an HTTP status, such as 409 or [200, 202]; "
                "for a field of the JSON, write body.status"
            )
        yield Test(_place(entry, path, HTTP_PARTS), frozenset(values))
        return
    for name, part in entry.items():
        if name == "matches":
            yield Test(_place(entry, path, HTTP_PARTS, part))
        elif name == "present":
            yield Test(_place(entry, path, HTTP_PARTS), present=part.optional(bool))
        else:
            yield from _tests(part, f"{path}.{name}")


def _place(entry: Entry, path: str, parts: Collection[str], matches: Entry | None = None) -> Place:
    names = tuple(re.sub(r"\[(-?[0-9]+)\]", r".\1", path.strip()).split("."))
    if names[0] not in parts:
        field = f" For a field of the JSON, write body.{path}" if "body" in parts else ""
        raise entry.error(
            f"does not start with a part of the reply; {suggest(names[0], parts)}.{field}"
        )
    try:
        pattern = re.compile(matches.optional(str)) if matches and matches.given else None
    except re.error as error:
        raise entry.error(f"has a `matches` that is not a regular expression: {error}") from None
    return Place(entry.key, names, pattern)
