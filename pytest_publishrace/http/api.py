"""The fake API: respx's routes, answered as steps of a race."""

import asyncio
import inspect
import ipaddress
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from itertools import tee
from typing import Any, Self

import httpx
import respx
from respx.models import RouteList, SideEffectError

from pytest_publishrace.engine.calls import Call, Calls, Dropped
from pytest_publishrace.engine.services import Services
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.http import messages, state
from pytest_publishrace.http.mount import Mount
from pytest_publishrace.http.server import Server
from pytest_publishrace.http.webhooks import Message, Webhook, Webhooks

_READS = ("GET", "HEAD", "OPTIONS")
_MOST_SHOWN = 10


class FakeApi(respx.Router):
    def __init__(self, services: Services | None = None) -> None:
        super().__init__(assert_all_called=False)
        self.state: dict[str, Any] = {}
        """For reply functions. It is put back for each run."""
        self._services = Services() if services is None else services
        self._steps = _Steps("api", self)
        self._webhooks = Webhooks()
        self._key_place: str | None = None
        self._by_key: dict[object, tuple[object, httpx.Response]] = {}
        self._one_at_a_time = threading.RLock()
        self._answering = threading.local()
        self._problems: dict[str, BaseException | None] = {}
        self._server = Server(self._answer)
        self.url = self._server.url
        self._services.append(self._steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()
        self._services.remove(self._steps)
        if "_client" in vars(self):
            self._client.close()

    def mount(self, base_url: str) -> AbstractContextManager[object]:
        """Inside the `with` block, httpx calls to `base_url` reach this fake."""
        return Mount(base_url, self._answer)

    def idempotent(self, key: str = messages.USUAL_KEY) -> None:
        """A request that repeats a key gets the first reply, and does not reach its route."""
        messages.require_key_place(key)
        self._key_place = key

    def send_webhook(
        self, to: str | httpx.URL | Callable[[], object], *, retry: bool = False, **request: Any
    ) -> None:
        """In a reply function: POST to a URL, with httpx's keywords, or call a function."""
        call: Call | None = getattr(self._answering, "call", None)
        if call is None:
            raise PublishraceError(
                "send_webhook belongs in a route's reply function. For a webhook that no call "
                "causes, add an actor that sends it."
            )
        if not callable(to):
            built = httpx.Request(request.pop("method", "POST"), _on_loopback(to), **request)
            built.read()
            message = Message(built.url.path, partial(self._client.send, built), retry)
        elif request:
            raise PublishraceError(
                f"A webhook to a function takes no {', '.join(request)}. Bind its arguments: "
                "send_webhook(lambda: handle(event))."
            )
        else:
            name = getattr(getattr(to, "func", to), "__name__", "").strip("<>")
            message = Message(f"{name or 'function'}()", lambda: self._finish(to()), retry)
        self._webhooks.add(call, message)

    @property
    def webhooks(self) -> list[Webhook]:
        """Each sending so far."""
        return list(self._webhooks.sent)

    def wait_for_webhooks(self, timeout: float = 10.0) -> None:
        """Outside a race: return when all have been handled. Raises if one failed."""
        __tracebackhide__ = True
        for error in self.catch_up(timeout).values():
            raise error

    def catch_up(self, timeout: float) -> Mapping[str, BaseException]:
        __tracebackhide__ = True
        errors = self._webhooks.catch_up(timeout)
        self.raise_on_misses()
        return errors

    def raise_on_misses(self) -> None:
        """After a request that got no proper reply, no count can be trusted."""
        __tracebackhide__ = True
        problems, self._problems = self._problems, {}
        if problems:
            routes = ", ".join(dict.fromkeys(map(_name_of, self.routes))) or "none"
            lines = [*list(problems)[:_MOST_SHOWN], f"Its routes: {routes}"]
            cause = next(filter(None, problems.values()), None)
            raise PublishraceError(
                "\n  ".join(["The fake API could not answer:", *lines])
            ) from cause

    def save(self) -> Callable[[], None]:
        # Not respx's snapshot: that comes back only once, and hangs on an endless side effect.
        routes, parts = RouteList(self.routes), [_save_route(route) for route in self.routes]
        parts.append(state.save(self.state))
        calls, sent, by_key = list(self.calls), self.webhooks, dict(self._by_key)

        def restore() -> None:
            self.routes[:], self.calls[:], self._webhooks.sent[:] = routes, calls, sent
            self._by_key = dict(by_key)
            for restore_part in parts:
                restore_part()

        return restore

    def restore(self, saved: Callable[[], None]) -> None:
        saved()

    @cached_property
    def _client(self) -> httpx.Client:
        # A new connection each time, so that none is sent into one that the server is closing.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx.Client(limits=limits, trust_env=False, timeout=None)

    def _answer(
        self, request: httpx.Request, port: int | None, timeout: float | None
    ) -> httpx.Response:
        # The route names the step, since a path may hold an id that differs from run to run.
        route = next((route for route in self.routes if _fits(route, request)), None)
        action = f"{request.method} {_path_of(route) if route else '?'}"
        with self._steps.step(action, port=port, text=_line(request)) as call, self._one_at_a_time:
            call.outcome = "no reply"
            call.values = hash((request.url.raw_path, request.content))
            call.has_effect = request.method not in _READS
            response, remark = self._respond(request, call)
            call.answer, call.outcome = response.status_code, f"{response.status_code}{remark}"
        return response

    def _respond(self, request: httpx.Request, call: Call) -> tuple[httpx.Response, str]:
        key = messages.key_of(request, self._key_place) if call.has_effect else None
        asked = dict(request.url.params), messages.payload_of(request) if key else None
        if messages.is_turned_away(call):
            response, remark = messages.unavailable(), ""
        elif key not in self._by_key:
            self._answering.call = call
            try:
                response = self._route(request)
            finally:
                self._answering.call = None
            if key and not response.is_server_error and response.status_code != 429:
                self._by_key[key] = asked, messages.copy_of(response, request)
            return response, ""
        elif self._by_key[key][0] == asked:
            response = messages.copy_of(self._by_key[key][1], request)
            remark = ", repeated for its idempotency key"
        else:
            response = httpx.Response(422, json={"error": "the key was used for another request"})
            remark = ", since its idempotency key was used for another request"
        call.has_effect = False
        self.record(request, response=response)
        return response, remark

    def _route(self, request: httpx.Request) -> httpx.Response:
        for route in self.routes:
            try:
                if (reply := self._reply_of(route, request)) is None:
                    continue
            except httpx.TransportError as error:
                self.record(request, route=route)
                raise Dropped from error
            except BaseException as error:  # pytest.fail raises no Exception
                reply = self._miss(request, 500, f"its route raised {error!r}", error)
            self.record(request, response=reply, route=route)
            break
        else:
            reply = self._miss(request, 404, "no route matches")
            self.record(request, response=reply)
        return reply

    def _reply_of(self, route: respx.Route, request: httpx.Request) -> httpx.Response | None:
        try:
            reply = route.match(request)
        except SideEffectError as error:
            raise error.origin from None
        except StopIteration:
            raise PublishraceError("the list of replies has run out") from None
        if inspect.isawaitable(reply):
            reply = asyncio.run(_awaited(reply))
        if isinstance(reply, httpx.Request):
            raise PublishraceError("the fake API passes nothing through")
        if reply is not None and not isinstance(reply, httpx.Response):
            raise TypeError(f"a reply must be an httpx.Response, not {type(reply).__name__}")
        return reply and messages.copy_of(reply, request)

    def _miss(
        self, request: httpx.Request, status: int, why: str, cause: BaseException | None = None
    ) -> httpx.Response:
        self._problems[problem := f"{_line(request)}: {why}"] = cause
        return httpx.Response(status, json={"error": f"the fake API could not answer {problem}"})

    def _finish(self, result: object) -> object:
        if not inspect.isawaitable(result):
            return result
        loop = self._services.loop
        return loop.submit(result).result() if loop else asyncio.run(_awaited(result))


class _Steps(Calls):
    def __init__(self, name: str, api: FakeApi) -> None:
        super().__init__(name, api)
        self._api = api

    def catch_up(self, timeout: float) -> Mapping[str, BaseException]:
        __tracebackhide__ = True
        return self._api.catch_up(timeout)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _save_route(route: respx.Route) -> Callable[[], None]:
    reply, effect, calls = route.return_value, route.side_effect, list(route.calls)

    def restore() -> None:
        nonlocal effect
        fresh = effect
        if isinstance(effect, Iterator):
            effect, fresh = tee(effect)
        route.mock(reply, side_effect=fresh)
        route.calls[:] = calls

    restore()
    return restore


def _fits(route: respx.Route, request: httpx.Request) -> bool:
    with suppress(Exception):  # such as a JSON pattern on a form, which `_route` reports
        return not route.pattern or bool(route.pattern.match(request))
    return False


def _line(request: httpx.Request) -> str:
    """Without the query and the body, which may hold a secret."""
    return f"{request.method} {request.url.path}"


def _looked_for(route: respx.Route, *keys: str) -> str:
    values = (one.value for one in route.pattern or () if getattr(one, "key", "") in keys)
    return next((str(getattr(value, "pattern", value)) for value in values), "*")


def _path_of(route: respx.Route) -> str:
    return (route.name or "").rpartition(" ")[2] or _looked_for(route, "path", "url")


def _name_of(route: respx.Route) -> str:
    return f"{_looked_for(route, 'method')} {_path_of(route)}"


def _on_loopback(to: str | httpx.URL) -> httpx.URL:
    """A callback URL from the application's settings may be that of production."""
    url = httpx.URL(to)
    with suppress(ValueError):
        if url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback:
            return url
    raise PublishraceError(
        f"A webhook goes to a function or a URL on loopback, and this one's host is {url.host!r}."
    )
