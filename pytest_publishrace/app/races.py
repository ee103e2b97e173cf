"""`[[tool.publishrace.races]]`: the requests to race, and what must hold. No I/O."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from pytest_publishrace.app.api import route_name
from pytest_publishrace.app.placeholders import checked, names_in
from pytest_publishrace.app.steps import (
    REQUEST_KEYS,
    Request,
    Step,
    read_request,
    read_steps,
    usable,
)
from pytest_publishrace.app.table import Entry, suggest
from pytest_publishrace.engine.api import MOST_IN_ORDER
from pytest_publishrace.engine.faults import FAULTS
from pytest_publishrace.engine.search.schedule import MOST_STEPS
from pytest_publishrace.templates import as_text


@dataclass(frozen=True)
class Query:
    key: str
    sql: str
    equals: Sequence[object]
    """The values that it may give. With none stated, it is a condition."""

    def allows(self, value: object) -> bool:
        if not self.equals:
            return value is True
        return any(_comparable(value) == _comparable(one) for one in self.equals)


@dataclass(frozen=True)
class Statuses:
    """How many replies may have each status, such as "200", or one of a class, such as "4xx"."""

    counts: Mapping[str, Sequence[int]]

    def problem(self, statuses: Sequence[int]) -> str | None:
        for kind, allowed in self.counts.items():
            count = sum(str(status).startswith(kind.rstrip("x")) for status in statuses)
            if count not in allowed:
                seen = ", ".join(
                    f"{n} of {status}" for status, n in sorted(Counter(statuses).items())
                )
                wanted = " or ".join(map(str, allowed))
                return f"{count} requests were answered {kind}, not {wanted}. The answers: {seen}."
        return None


@dataclass(frozen=True, repr=False)
class DeclaredRace:
    name: str
    setup: list[Step]
    requests: dict[str, Request]
    """By the name of its lane. Copies are the same object."""
    is_numbered: bool
    """Some request uses {n}, so copies differ."""
    faults: list[str]
    queries: list[Query]
    statuses: list[Statuses]
    calls: list[tuple[str, Sequence[int]]]
    """A route of the fake API, and how many calls it may get."""
    budget: int | None


def read_races(
    entry: Entry, known: Collection[str], headers: Entry, folder: Path, routes: Collection[str]
) -> list[DeclaredRace]:
    races: dict[str, DeclaredRace] = {}
    for one in entry.each():
        one.only(("name", "setup", "requests", "faults", "expect", "budget"))
        name = one["name"].required(str, example='"coupon-used-once"').strip()
        if not name or not name.isprintable() or re.search(r"^:|::|\[", name):
            raise one["name"].error('becomes a test id, so it must be one line without "::" or "["')
        if name in races:
            raise one["name"].error("is the name of an earlier race")
        races[name] = _read_race(one, name, set(known), headers, folder, routes)
    return list(races.values())


def _read_race(
    entry: Entry, name: str, known: set[str], headers: Entry, folder: Path, routes: Collection[str]
) -> DeclaredRace:
    setup = read_steps(entry["setup"], known, headers, folder)
    requests = _read_requests(entry["requests"], known | {"n"}, headers)
    queries, statuses, calls = [], [], []
    for one in [entry["expect"]] if entry["expect"].value == [] else entry["expect"].each():
        one.required(dict, example='{ sql = "SELECT count(*) FROM orders", equals = 1 }')
        if one.only(("sql", "equals", "statuses", "calls"))["sql"].given or one["equals"].given:
            queries.append(_read_query(one, known))
        if one["statuses"].given:
            statuses.append(_read_statuses(one["statuses"], len(requests)))
        if one["calls"].given:
            calls += _read_calls(one["calls"], routes)
    for fault in entry["faults"].each():
        if fault.optional(str) not in FAULTS:
            raise fault.error(f"is not a fault; {suggest(fault.value, FAULTS)}")
        if not queries and not calls:
            raise entry["faults"].error(
                "need an expect.sql or expect.calls: after a fault, a caller may be told anything"
            )
    faults = [fault.value for fault in entry["faults"].each()]
    budget = entry["budget"].number(1, 1_000_000) if entry["budget"].given else None
    is_numbered = "n" in names_in(entry["requests"], headers)
    return DeclaredRace(
        name, setup, requests, is_numbered, faults, queries, statuses, calls, budget
    )


def _read_requests(entry: Entry, known: Collection[str], headers: Entry) -> dict[str, Request]:
    entry.required(dict, list, example='[{ request = "POST /redeem", times = 2 }]')
    named: list[tuple[str, Request]] = []
    for one in entry.each():
        request = read_request(
            one.only((*REQUEST_KEYS, "name", "times")), known, usable(headers, known)
        )
        name = one["name"].optional(str) or "request"
        named += [(name, request)] * one["times"].number(1, MOST_IN_ORDER)
    if not 2 <= len(named) <= MOST_IN_ORDER:
        raise entry.error(
            f"must be 2 to {MOST_IN_ORDER} requests, not {len(named)}; times = 2 sends one twice"
        )
    uses = Counter(name for name, _ in named)
    lanes = {
        f"{name} {n}" if uses[name] > 1 else name: request
        for n, (name, request) in enumerate(named, 1)
    }
    if len(lanes) < len(named):
        raise entry.error("has a name that is the name and number of another request")
    return lanes


def _read_query(entry: Entry, known: Collection[str]) -> Query:
    entry["sql"].required(str, example='"SELECT count(*) FROM orders"')
    if entry["equals"].value == []:
        raise entry["equals"].error("is empty; give the value to look for")
    equals = [one.optional(str, int, float, bool) for one in entry["equals"].each()]
    checked(entry, known)
    return Query(entry["sql"].key, entry["sql"].value, equals)


def _read_statuses(entry: Entry, requests: int) -> Statuses:
    entry.required(dict, example="{ 200 = 1, 409 = 1 }")
    counts = {}
    for kind, allowed in entry.items():
        if not re.fullmatch(r"[1-5]([0-9][0-9]|xx)", kind.lower()):
            raise allowed.error("is not a status, such as 409, or a class of them, such as 4xx")
        allowed.required(int, list, example="1")
        counts[kind.lower()] = [one.number(0, requests) for one in allowed.each()]
    return Statuses(counts)


def _read_calls(entry: Entry, routes: Collection[str]) -> list[tuple[str, Sequence[int]]]:
    entry.required(dict, example='{ "POST /v1/charges" = 1 }')
    calls: list[tuple[str, Sequence[int]]] = []
    for text, allowed in entry.items():
        if (name := route_name(text)) not in routes:
            hint = suggest(name, routes) if routes else "add it there"
            raise allowed.error(f"is not one of api.routes; {hint}")
        allowed.required(int, list, example="1")
        calls.append((name, [one.number(0, MOST_STEPS) for one in allowed.each()]))
    return calls


def _comparable(value: object) -> object:
    """100, 100.0 and a numeric's 100.00 are one value. All else is compared as text."""
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    return format(Decimal(str(value)).normalize(), "f") if is_number else as_text(value)
