"""Reads values out of requests, and makes replies that can be sent any number of times. No I/O."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import httpx

from pytest_publishrace.engine.calls import Call
from pytest_publishrace.errors import PublishraceError

USUAL_KEY = "header.Idempotency-Key"


def payload_of(request: httpx.Request) -> Any:
    """The body: decoded if it is JSON or a form, otherwise text. None if there is none."""
    try:
        return json.loads(request.content) if request.content else None
    except ValueError:
        text = request.content.decode(errors="replace")
        is_form = "urlencoded" in request.headers.get("content-type", "")
        return dict(parse_qsl(text)) if is_form else text


def parts_of(request: httpx.Request) -> dict[str, Any]:
    query = dict(request.url.params)
    return {"header": request.headers, "query": query, "body": payload_of(request)}


def value_at(place: str, parts: Mapping[str, Any]) -> Any:
    """`place` is such as "body.order.id". None if nothing is there."""
    value: Any = parts
    for key in place.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def is_place(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"(header|query|body)(\.[^.]+)+", text))


def require_key_place(place: str) -> None:
    if not is_place(place):
        raise PublishraceError(
            f"the idempotency key is at {place!r}; write header.NAME, query.NAME or body.KEY"
        )


def key_of(request: httpx.Request, place: str | None) -> tuple[str, str, str] | None:
    """An idempotency key holds for one method and path."""
    key = value_at(place, parts_of(request)) if place else None
    return None if key in (None, "") else (request.method, request.url.path, str(key))


def raw_body(response: httpx.Response) -> bytes:
    """Still compressed, if it says that it is."""
    if not isinstance(response.stream, httpx.SyncByteStream):
        raise TypeError("a reply cannot be an async stream")
    return b"".join(response.stream)


def copy_of(response: httpx.Response, request: httpx.Request) -> httpx.Response:
    stream = httpx.ByteStream(raw_body(response))
    copy = httpx.Response(
        response.status_code, headers=response.headers, stream=stream, request=request
    )
    copy.read()
    return copy


def is_turned_away(call: Call) -> bool:
    """Whether the "error_status" fault strikes this call. If so, answer `unavailable()`."""
    if struck := call.meets("error_status"):
        call.has_effect, call.outcome = False, "503"
    return struck


def unavailable() -> httpx.Response:
    return httpx.Response(503, json={"error": "the service is unavailable"})
