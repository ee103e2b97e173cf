"""The `orchestrator` table: the routes and replies that the service expects of the fake."""

from collections.abc import Callable
from typing import Any, TypeVar

from pytest_publishrace.app.placeholders import placeholders
from pytest_publishrace.app.table import Entry, suggest
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.orchestrator.routes import Reply, Routes

_ROUTES = ("deploy", "app", "poll", "idempotency_key")
_REPLIES = ("created", "running", "succeeded", "failed", "refused")
_NAMES = ("id", "app", "error", "url")
Made = TypeVar("Made")


def read_routes(entry: Entry) -> Routes:
    entry.only((*_ROUTES, *_REPLIES, "other"))
    given: dict[str, Any] = {
        name: entry[name].optional(str) for name in _ROUTES if entry[name].given
    }
    for name, route in given.items():
        _make(entry[name], Routes, **{name: route})
    usual = Routes(**given)
    for name in _REPLIES:
        if entry[name].given:
            default = usual.failure if name == "failed" else getattr(usual, name)
            given[name] = _read_reply(entry[name], default.status)
    other = {route: _read_reply(reply, 200) for route, reply in entry["other"].items()}
    return _make(entry["other"], Routes, **given, other=other)


def _read_reply(entry: Entry, usual_status: int) -> Reply:
    entry.only(("status", "json", "headers"))
    for name, place in placeholders(entry):
        if name not in _NAMES:
            raise place.error(f"uses {{{name}}}; {suggest(name, _NAMES, '{{{}}}')}")
    return _make(
        entry["status"],
        Reply,
        status=entry["status"].optional(int, default=usual_status),
        body=entry["json"].optional(dict, list, str),
        headers={name: header.optional(str) for name, header in entry["headers"].items()},
    )


def _make(entry: Entry, make: Callable[..., Made], /, **arguments: Any) -> Made:
    try:
        return make(**arguments)
    except PublishraceError as error:
        raise entry.error(f"is wrong: {error}") from None
