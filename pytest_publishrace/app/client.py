"""Sends request templates to the service."""

import ssl
from collections import deque
from collections.abc import Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from pytest_publishrace.app.replies import Reply
from pytest_publishrace.app.steps import Request
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import conceal_named, conceal_token, scrub_output
from pytest_publishrace.templates import Values, fill, fill_json, fill_url

__tracebackhide__ = True  # A traceback shows arguments, and these hold tokens.

COOKIES = "<cookies>"
"""Where a login's cookies stand among the values. No placeholder can have this name."""
_LONGEST_BODY = 400


class NoAnswer(PublishraceError):
    """The connection was refused, closed or silent."""


class Client:
    """It keeps no cookies: each project, and each race, has those that its steps were given."""

    def __init__(self) -> None:
        self.recent: deque[str] = deque(maxlen=12)
        self._http = new_http(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))

    def close(self) -> None:
        self._http.close()

    def not_ready(self, url: str, timeout: float) -> str | None:
        try:
            response = self._http.get(url, timeout=timeout)
        except httpx.HTTPError as error:
            return f"GET {url} got no answer ({error})"
        # A server that asks for a login is up.
        ready = response.status_code < 400 or response.status_code in (401, 403)
        return None if ready else f"GET {url} answered {response.status_code}"

    def send(self, origin: str, request: Request, values: Values, timeout: float | None) -> Reply:
        path = fill_url(request.path, values)
        line = scrub_output(f"{request.method} {path}")
        try:
            response = self._http.send(
                self._http.build_request(
                    request.method,
                    origin + path,
                    headers=filled_headers(request.headers, values),
                    cookies=values.get(COOKIES),
                    json=fill_json(request.json, values),
                    data=fill_json(request.form or {}, values),
                    timeout=timeout,
                )
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = scrub_output(f"{type(error).__name__}: {error}")
            raise NoAnswer(f"{line} got no answer ({problem})") from None
        shown = " ".join(scrub_output(response.text).split())
        cut = "..." if len(shown) > _LONGEST_BODY else ""
        summary = f"{line} answered {response.status_code} {shown[:_LONGEST_BODY]}{cut}".strip()
        self.recent.append(summary)
        parts = {
            "status": response.status_code,
            "header": response.headers,
            "body": _body(response),
            "response": response,
        }
        return Reply(parts, summary)


def new_http(**options: Any) -> httpx.Client:
    # A new connection each time: requests spread over the workers, and none is sent into
    # a connection that the server is just closing.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    # It speaks plain HTTP, and loading the system's authorities would take 20 ms.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.Client(limits=limits, trust_env=False, verify=tls, **options)


def filled_headers(templates: Mapping[str, str], values: Values) -> dict[bytes, bytes]:
    headers = {name: fill(text, values).strip() for name, text in templates.items()}
    conceal_named(headers)
    for name, text in headers.items():
        if not text.isprintable():
            raise PublishraceError(f"the header {name} holds a control character")
    return {name.encode(): text.encode() for name, text in headers.items()}


def cookies_after(reply: Reply, values: Values) -> httpx.Cookies:
    cookies = httpx.Cookies(values.get(COOKIES))
    cookies.extract_cookies(reply.parts["response"])
    for cookie in cookies.jar:
        cookie.secure = False  # as a browser has it on localhost
        conceal_token(cookie.value)
    return cookies


def _body(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text
