"""The event loop on which coroutine actors run."""

from __future__ import annotations

import sys
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, nullcontext
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pytest_publishrace.errors import PublishraceError, RaceFound

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Loop:
    """The test's own loop if it has one. A loop that is not running gets a thread for the race."""

    around: Callable[[], AbstractAsyncContextManager[object]] = staticmethod(nullcontext)
    """What a framework's server would put around each request."""

    def __init__(self) -> None:
        self.given: asyncio.AbstractEventLoop | None = None
        self._made: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        import asyncio

        if not self.given and not self._made:
            self.given = _main_threads_loop()
        if not self.given and not self._made:
            self._made = asyncio.new_event_loop()
        return self.given or self._made  # type: ignore[return-value]

    def submit(self, awaitable: Awaitable[T]) -> Future[T]:
        import asyncio

        async def wait() -> T:
            async with self.around():
                return await awaitable

        with self._starting:
            loop = self.get()
            if not loop.is_running() and not self._thread:
                self._thread = threading.Thread(target=loop.run_forever, daemon=True)
                self._thread.start()
        return asyncio.run_coroutine_threadsafe(wait(), loop)

    def finish(self, value: Any) -> Any:
        """The result of a user's function, which may be a coroutine function."""
        return self.submit(value).result() if isinstance(value, Awaitable) else value

    def pause(self) -> None:
        """Give the loop back as it was found."""
        if self._thread:
            self.get().call_soon_threadsafe(self.get().stop)
            self._thread.join(5)
            self._thread = None

    def close(self) -> None:
        if self._made and not self._made.is_running():
            self._made.run_until_complete(self._made.shutdown_asyncgens())
            self._made.close()


def _main_threads_loop() -> asyncio.AbstractEventLoop | None:
    """The loop of an async test that has handed the race to a thread, as asyncio.to_thread does."""
    import asyncio

    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_code is not asyncio.BaseEventLoop.run_forever.__code__:
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


class Pending(Generic[T]):
    """A race that an async test must await, so that its loop is free to run the actors."""

    def __init__(self, run: Callable[[], T]) -> None:
        self._run = run
        self.awaited = False

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        __tracebackhide__ = True
        self.awaited = True
        try:
            return (yield from asyncio.to_thread(self._run).__await__())
        except RaceFound as found:
            raise found.with_traceback(None) from found.__cause__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise PublishraceError(NOT_AWAITED)


NOT_AWAITED = "The race did not run. In an async test, write `await race.explore(...)`."


def frames_of(awaitable: Any) -> list[FrameType]:
    """The stack of a suspended coroutine, innermost first."""
    frames = []
    while frame := getattr(awaitable, "cr_frame", None) or getattr(awaitable, "gi_frame", None):
        frames.append(frame)
        awaitable = getattr(awaitable, "cr_await", None) or getattr(awaitable, "gi_yieldfrom", None)
    return frames[::-1]


def future_in(frames: list[FrameType]) -> asyncio.Future[Any] | None:
    """The one that these frames wait for. asyncio.wait_for has its own beside the task."""
    import asyncio

    found = [v for frame in frames for v in frame.f_locals.values() if asyncio.isfuture(v)]
    return max(found, key=lambda future: isinstance(future, asyncio.Task), default=None)
