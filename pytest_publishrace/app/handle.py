"""What the `race_service` fixture gives to a test."""

import itertools
from contextlib import ExitStack

import httpx

from pytest_publishrace.app.client import COOKIES, filled_headers, new_http
from pytest_publishrace.app.service import Service


class RaceService:
    def __init__(self, service: Service, stack: ExitStack) -> None:
        self.urls = service.origins
        self.url = self.urls[0]
        self.values = {name: value for name, value in service.values.items() if name != COOKIES}
        """The table's placeholders, with those that `setup` saved."""
        self.reset = service.reset
        self._ports = [httpx.URL(url).port for url in self.urls]
        self._turns = itertools.cycle(self._ports)
        logged_in = {
            "headers": filled_headers(service.config.headers, service.values),
            "cookies": httpx.Cookies(service.values.get(COOKIES)).jar,
            "timeout": service.config.timeout,
        }
        self.clients = [stack.enter_context(new_http(base_url=u, **logged_in)) for u in self.urls]
        """One for each instance."""
        balanced = new_http(base_url=self.url, event_hooks={"request": [self._spread]}, **logged_in)
        self.client = stack.enter_context(balanced)
        """Sends each request to the next instance, as a load balancer would."""

    def __repr__(self) -> str:
        return f"<RaceService {self.url}>"

    def _spread(self, request: httpx.Request) -> None:
        if request.url.port == self._ports[0]:
            request.url = request.url.copy_with(port=next(self._turns))
