"""How an orchestrator's requests and replies look. No I/O."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote

import httpx

from pytest_publishrace import templates
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.http.messages import USUAL_KEY, payload_of, require_key_place, value_at

WRITES = ("POST", "PUT", "PATCH")
USUAL_APP_KEYS = ("app", "slug", "app_name", "appName", "app_id", "appId", "project", "name")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)
    payload: Any
    """The body: decoded if it is JSON or a form, otherwise text. None if there is none."""

    @classmethod
    def of(cls, request: httpx.Request) -> "Request":
        path = re.sub("^/+", "/", request.url.raw_path.decode().partition("?")[0])
        query = dict(parse_qsl(request.url.query.decode()))
        return cls(request.method, path, query, dict(request.headers), payload_of(request))

    def match(self, route: str) -> dict[str, str] | None:
        """The values of the route's placeholders, or None if this is another route."""
        found = _pattern(route).fullmatch(f"{self.method} {self.path}")
        if not found:
            return None
        return {name: unquote(text) for name, text in found.groupdict().items()}


@dataclass(frozen=True)
class Reply:
    """`{id}`, `{app}`, `{error}` and `{url}` (the fake's address) are filled in in any string."""

    status: int = 200
    body: Any = None
    """Sent as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.status, int) or not 200 <= self.status <= 599:
            raise PublishraceError(f"a reply's status must be 200 to 599, not {self.status!r}")

    def filled(self, **values: str) -> "Reply":
        body, headers = templates.fill_json([self.body, dict(self.headers)], values)
        return Reply(self.status, body, headers)

    def as_response(self) -> httpx.Response:
        empty = self.body is None or self.status in (204, 304)
        headers = httpx.Headers({"content-type": "application/json"})
        headers.update(self.headers)
        content = b"" if empty else json.dumps(self.body).encode()
        return httpx.Response(self.status, headers=headers, content=content)


@dataclass(frozen=True)
class Routes:
    """A route is a method and a path, such as "POST /v1/apps/{app}/releases"."""

    deploy: str | None = None
    """Starts a build. By default every POST, PUT or PATCH does."""
    app: str | None = None
    """Where a deploy names its app: "path.NAME", "query.NAME" or "body.KEY.KEY"."""
    poll: str | None = None
    """Reads build `{id}`. With it a deploy answers `created` at once; without, at the end."""
    created: Reply = Reply(202, {"id": "{id}", "app": "{app}", "status": "running"})
    running: Reply = Reply(200, {"id": "{id}", "app": "{app}", "status": "running"})
    succeeded: Reply = Reply(200, {"id": "{id}", "app": "{app}", "status": "succeeded"})
    failed: Reply | None = None
    """By default `{"id", "app", "status": "failed", "error"}`, as 500, or as 200 to a poll."""
    refused: Reply = Reply(503, {"status": "refused", "error": "{error}"})
    other: Mapping[str, Reply] = field(default_factory=dict)
    """Fixed replies by route, for calls that are not about builds (tokens, health)."""
    idempotency_key: str | None = USUAL_KEY
    """Where a deploy has one: "header.NAME", "query.NAME" or "body.KEY". Empty: none counts."""

    def __post_init__(self) -> None:
        for route in (self.deploy, self.poll, *self.other):
            if route is not None:
                _pattern(route)
        if self.poll is not None and "id" not in templates.names(self.poll):
            raise PublishraceError(f"the poll route {self.poll!r} needs {{id}} in its path")
        if self.idempotency_key:
            require_key_place(self.idempotency_key)
        if self.app is not None and not re.fullmatch(r"(path|query|body)(\.[^.]+)+", self.app):
            raise PublishraceError(
                f"app is {self.app!r}; write it as path.NAME, query.NAME or body.KEY"
            )

    @property
    def failure(self) -> Reply:
        body = {"id": "{id}", "app": "{app}", "status": "failed", "error": "{error}"}
        return self.failed or Reply(200 if self.poll else 500, body)

    def match_deploy(self, request: Request) -> dict[str, str] | None:
        if self.deploy is not None:
            return request.match(self.deploy)
        return {} if request.method in WRITES else None

    def app_of(self, request: Request, in_path: dict[str, str]) -> str | None:
        parts = {"path": in_path, "body": request.payload, "query": request.query}
        usual = (f"{part}.{key}" for key in USUAL_APP_KEYS for part in parts)
        for place in [self.app] if self.app else usual:
            if isinstance(value := value_at(place, parts), str | int):
                return str(value)
        return None


@cache
def _pattern(route: str) -> re.Pattern[str]:
    shape = re.fullmatch(r"\s*([A-Za-z]+)\s+(/[^\s?]*)\s*", route)
    names = templates.names(route)
    if not shape or len(set(names)) < len(names) or not all(map(str.isidentifier, names)):
        raise PublishraceError(
            f"{route!r} is not a route; write a method and a path without a query, "
            'such as "POST /apps/{app}/deploys"'
        )
    path = templates.as_pattern(shape[2].rstrip("/"), "[^/]+")
    return re.compile(f"{shape[1].upper()} {path}/?")
