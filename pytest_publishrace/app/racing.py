"""Runs a declared race against its started service."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import httpx
import psycopg

from pytest_publishrace.app.client import NoAnswer
from pytest_publishrace.app.placeholders import fill_sql
from pytest_publishrace.app.races import DeclaredRace, Query
from pytest_publishrace.app.replies import Reply
from pytest_publishrace.app.service import Service
from pytest_publishrace.app.steps import Request
from pytest_publishrace.engine.verdict import plural
from pytest_publishrace.errors import Inconclusive, PublishraceError
from pytest_publishrace.http import FakeApi
from pytest_publishrace.postgres.clock import advance, filled, stored_times
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.redis.handle import RaceRedis
from pytest_publishrace.templates import Values, as_text, fill_json

__tracebackhide__ = True
_FREEZE = timedelta(minutes=10)
_BOOLEAN = 16


def run_race(
    declared: DeclaredRace, service: Service, race: Any, db: RaceDb, redis: RaceRedis | None
) -> None:
    """`race` is the fixture."""
    options: dict[str, Any] = {"faults": declared.faults, "timeout": service.config.patience}
    if "freeze" in declared.faults:
        options["on_freeze"] = _passing_time(service, db, redis)
    if declared.budget:
        options["budget"] = declared.budget
    values = service.run(declared.setup)
    race.settle()
    if service.api:
        service.api.wait_for_webhooks(service.config.timeout)
    answers: dict[int, dict[int, Reply]] = defaultdict(dict)

    def send(request: Request, n: int) -> httpx.Response:
        try:
            reply = service.send(request, {**values, "n": n + 1}, instance=n, patient=True)
        except NoAnswer as error:  # the service's failure in this order, or the work of a fault
            raise ConnectionError(str(error)) from None
        answers[id(request)][reply.parts["status"]] = reply
        response: httpx.Response = reply.parts["response"]
        return response

    # Copies on one instance are one callable, which tells the search that they are alike.
    alike: dict[tuple[int, int], Callable[[], httpx.Response]] = {}
    actors = {}
    for n, (name, request) in enumerate(declared.requests.items()):
        kind = id(request), n if declared.is_numbered else n % len(service.origins)
        actors[name] = alike.setdefault(kind, partial(send, request, n))
    check = _check(declared, {**service.values, **values}, db, service.api)
    reset = service.reset if service.config.reset else None
    try:
        report = race.explore(actors, check, reset=reset, **options)
    except Inconclusive:
        _require_an_effect(declared, list(answers.values()))
        raise
    # In the one order of a replay, a request may well be the loser.
    if report.complete or report.switches is not None:
        _require_an_effect(declared, list(answers.values()))


def _passing_time(service: Service, db: RaceDb, redis: RaceRedis | None) -> Callable[[], object]:
    """The table's own `setup` holds the login, so what is stored by now does not get older."""
    if service.config.advance:
        return partial(service.advance, _FREEZE)
    connection = db.connect()
    spared, age_keys = filled(stored_times(connection)), redis.ageing() if redis else None

    def pass_time() -> None:
        advance(connection, _FREEZE, spared)
        if age_keys:
            age_keys(_FREEZE)

    return pass_time


def _check(
    declared: DeclaredRace, values: Values, db: RaceDb, api: FakeApi | None
) -> Callable[[Any], None] | None:
    queries = [
        Query(one.key, fill_sql(one.sql, values), fill_json(list(one.equals), values))
        for one in declared.queries
    ]
    for query in queries:
        _values_of(query, db)  # A mistake in it is the table's, and no verdict on the service.
    in_setup = _call_counts(api)

    def what_must_hold(run: Any) -> None:
        __tracebackhide__ = True
        problems = [_problem(query, _values_of(query, db)) for query in queries]
        counts = _call_counts(api) - in_setup
        problems += [
            f"{route} got {plural(counts[route], 'call')}, not {' or '.join(map(str, allowed))}."
            for route, allowed in declared.calls
            if counts[route] not in allowed
        ]
        if not run.fault:  # after which the caller may be told anything
            statuses = [response.status_code for response in run.results]
            problems += [wanted.problem(statuses) for wanted in declared.statuses]
        if any(problems):
            raise AssertionError("\n".join(filter(None, problems)))

    return what_must_hold if queries or declared.statuses or declared.calls else None


def _call_counts(api: FakeApi | None) -> Counter[str | None]:
    return Counter({route.name: route.call_count for route in api.routes} if api else {})


def _values_of(query: Query, db: RaceDb) -> list[object]:
    try:
        cursor = db.execute(query.sql.encode())
    except psycopg.Error as error:
        raise PublishraceError(f"{query.key} failed: {error}") from None
    columns = cursor.description or []
    rows = cursor.fetchall() if columns else []
    if len(columns) != 1 or cursor.nextset():
        raise PublishraceError(
            f"{query.key} must be one query with one column; for several, make `expect` a list"
        )
    if not query.equals and columns[0].type_code != _BOOLEAN:
        raise PublishraceError(
            f"{query.key} is not a condition; add the value that it must give, such as equals = 1"
        )
    return [value for (value,) in rows]


def _problem(query: Query, values: list[object]) -> str | None:
    wrong = ["NULL" if one is None else as_text(one) for one in values if not query.allows(one)]
    if values and not wrong:
        return None
    wanted = " or ".join(map(as_text, query.equals or [True]))
    return f"{' '.join(query.sql.split())} gave {', '.join(wrong[:5]) or 'no row'}, not {wanted}."


def _require_an_effect(declared: DeclaredRace, answers: list[dict[int, Reply]]) -> None:
    """A wrong path or token is refused in every order, and so breaks nothing."""
    stated = {
        kind for one in declared.statuses for kind, counts in one.counts.items() if any(counts)
    }
    for replies in answers:
        if all(status >= 400 and str(status) not in stated for status in replies):
            status, reply = min(replies.items())
            raise Inconclusive(
                f"A request was refused in every order, so the race proved nothing:\n"
                f"  {reply.summary}\nIf that is right, name {status} in expect.statuses."
            ) from None
