"""The `api` table: the routes of the fake API that the service reaches at {api_url}."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx

from pytest_publishrace.app.client import filled_headers
from pytest_publishrace.app.placeholders import checked, names_in
from pytest_publishrace.app.steps import REQUEST_KEYS, Request, read_headers, read_request
from pytest_publishrace.app.table import Entry
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.http import FakeApi
from pytest_publishrace.http.messages import is_place, parts_of, value_at
from pytest_publishrace.templates import Values, as_pattern, fill_json, fill_url, names


@dataclass(frozen=True, repr=False)
class Route:
    method: str
    path: str
    status: int
    json: Any
    headers: Mapping[str, str]
    webhooks: list[tuple[Request, bool]]
    """With whether each is tried again."""
    places: Collection[str]
    """The parts of the request that it uses."""


@dataclass(frozen=True)
class Api:
    routes: Mapping[str, Route]
    idempotency_key: str | None

    def add_to(self, api: FakeApi, origins: Sequence[str], values: Callable[[], Values]) -> None:
        if self.idempotency_key:
            api.idempotent(self.idempotency_key)
        for name, route in self.routes.items():
            path = f"^{as_pattern(route.path.rstrip('/'), '[^/]+')}/?$"
            reply = partial(_reply, name, route, api, origins, values)
            api.route(method=route.method, path__regex=path, name=name).mock(side_effect=reply)


def route_name(text: str) -> str:
    """However it is spaced, and whatever the case of its method."""
    method, _, path = " ".join(text.split()).partition(" ")
    return f"{method.upper()} {path}"


def read_api(entry: Entry, known: Collection[str]) -> Api:
    key = entry.only(("routes", "idempotency_key"))["idempotency_key"]
    if key.given and not is_place(key.value):
        raise key.error('must say where the key stands, such as "header.Idempotency-Key"')
    routes: dict[str, Route] = {}
    for text, one in entry["routes"].items():
        if (name := route_name(text)) in routes:
            raise one.error("is the same as an earlier route")
        routes[name] = _read_route(name, one, known)
    return Api(routes, key.value)


def _read_route(name: str, entry: Entry, known: Collection[str]) -> Route:
    shape, in_path = re.fullmatch(r"([A-Z]+) (/[^\s?]*)", name), names(name)
    if not shape or len(set(in_path)) < len(in_path) or not all(map(str.isidentifier, in_path)):
        raise entry.error('must be a method and a path with no query, such as "GET /charges/{id}"')
    entry.only(("status", "json", "headers", "webhook"))
    places = set(filter(is_place, names_in(entry)))
    known = {*known, *in_path, *places, "call"}
    webhooks = [
        (
            read_request(one.only((*REQUEST_KEYS, "retry")), known, Entry(None, entry.file)),
            one["retry"].optional(bool, default=False),
        )
        for one in entry["webhook"].each()
    ]
    status = entry["status"].number(200, 599)
    entry["json"].optional(dict, list, str)
    json, headers = checked(entry["json"], known), read_headers(entry["headers"], known)
    return Route(shape[1], shape[2], status, json, headers, webhooks, places)


def _reply(
    name: str,
    table: Route,
    api: FakeApi,
    origins: Sequence[str],
    known: Callable[[], Values],
    request: httpx.Request,
    /,
    **in_path: str,
) -> httpx.Response:
    parts, number = parts_of(request), api[name].call_count + 1
    found = {place: value_at(place, parts) for place in table.places}
    if missing := sorted(place for place, value in found.items() if value is None):
        raise PublishraceError(f"the request has no {missing[0]}")
    values = {**known(), **in_path, **found, "call": number}
    for webhook, retry in table.webhooks:
        # The first goes to the second instance, since the first request went to the first.
        api.send_webhook(
            origins[number % len(origins)] + fill_url(webhook.path, values),
            retry=retry,
            method=webhook.method,
            headers=filled_headers(webhook.headers, values),
            json=fill_json(webhook.json, values),
            data=fill_json(webhook.form or {}, values),
        )
    headers = filled_headers(table.headers, values)
    return httpx.Response(table.status, json=fill_json(table.json, values), headers=headers)
