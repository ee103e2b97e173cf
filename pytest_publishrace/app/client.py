"""Sends request templates to the service."""

from collections import deque
from typing import Any

import httpx

from pytest_publishrace.app.replies import Reply
from pytest_publishrace.app.steps import Request
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import conceal_named, conceal_token, scrub_output
from pytest_publishrace.templates import Values, fill, fill_json, fill_url

__tracebackhide__ = True  # A traceback shows arguments, and these hold tokens.

_LONGEST_BODY = 400


class Client:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.recent: deque[str] = deque(maxlen=12)
        # A new connection each time: requests spread over the workers, and none is sent into
        # a connection that the server is just closing.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.Client(limits=limits, trust_env=False)

    def close(self) -> None:
        self._http.close()

    def not_ready(self, path: str, timeout: float) -> str | None:
        try:
            response = self._http.get(self._origin + path, timeout=timeout)
        except httpx.HTTPError as error:
            return f"GET {self._origin}{path} got no answer ({error})"
        # A server that asks for a login is up.
        ready = response.status_code < 400 or response.status_code in (401, 403)
        return None if ready else f"GET {path} answered {response.status_code}"

    def send(self, request: Request, values: Values, timeout: float | None) -> Reply:
        path = fill_url(request.path, values)
        line = scrub_output(f"{request.method} {path}")
        headers = {name: fill(text, values).strip() for name, text in request.headers.items()}
        conceal_named(headers)
        for name, text in headers.items():
            if not text.isprintable():
                raise PublishraceError(f"{line}: the header {name} holds a control character")
        try:
            response = self._http.request(
                request.method,
                self._origin + path,
                headers={name.encode(): text.encode() for name, text in headers.items()},
                json=None if request.json is None else fill_json(request.json, values),
                data=fill_json(request.form or {}, values),
                timeout=timeout,
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = scrub_output(f"{type(error).__name__}: {error}")
            raise PublishraceError(f"{line} got no answer ({problem})") from None
        for cookie in response.cookies.jar:
            conceal_token(cookie.value)
        shown = " ".join(scrub_output(response.text).split())
        cut = "..." if len(shown) > _LONGEST_BODY else ""
        summary = f"{line} answered {response.status_code} {shown[:_LONGEST_BODY]}{cut}".strip()
        self.recent.append(summary)
        parts = {
            "status": response.status_code,
            "header": response.headers,
            "body": _body(response),
        }
        return Reply(parts, summary)


def _body(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text
