"""A fake behind a hard-coded URL, for httpx clients."""

import anyio.to_thread
import httpx
import respx

from pytest_publishrace.engine.calls import Dropped
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.http.server import Answer


class Mount(respx.MockRouter):
    """Loopback passes through. Other hosts are left to other respx routers, or refused."""

    def __init__(self, base_url: str, answer: Answer) -> None:
        super().__init__(assert_all_called=False)
        base = httpx.URL(base_url)
        if not base.host:
            raise PublishraceError(f"mount needs a URL such as https://host, not {base_url!r}")
        self._answer = answer
        port = base.port or (443 if base.scheme == "https" else 80)
        self.route(host=base.host, port=port, path__startswith=base.path).mock(
            side_effect=self._respond
        )
        self.route(host__in=("127.0.0.1", "localhost", "::1")).pass_through()

    async def async_handler(self, request: httpx.Request) -> httpx.Response:
        # A held call must not stop the caller's event loop.
        return await anyio.to_thread.run_sync(self.handler, request, abandon_on_cancel=True)

    def record(self, *args: object, **kwargs: object) -> None:
        """Keep no history: a search makes calls without end, and the fake has its own."""

    def _respond(self, request: httpx.Request) -> httpx.Response:
        try:
            return self._answer(request, None, request.extensions.get("timeout", {}).get("read"))
        except Dropped as dropped:
            if isinstance(dropped.__cause__, httpx.TransportError):  # a route's side effect
                raise dropped.__cause__ from None
            raise httpx.RemoteProtocolError("Server disconnected", request=request) from None
        except TimeoutError:
            raise httpx.ReadTimeout("timed out", request=request) from None
