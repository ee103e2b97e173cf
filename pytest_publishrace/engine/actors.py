"""The user's callables, each on a thread that lasts for all the runs of one race."""

import contextvars
import ctypes
import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from string import ascii_uppercase
from types import FrameType, FunctionType, MethodType
from typing import Any

from pytest_publishrace.clock import monotonic
from pytest_publishrace.engine.fairness import Fairness
from pytest_publishrace.engine.loops import Loop, frames_of, future_in
from pytest_publishrace.errors import PublishraceError

Actors = Sequence[Callable[[], Any]] | Mapping[str, Callable[[], Any]]


class Interrupted(BaseException):
    """Raised inside an actor that will not end."""


class Actor:
    def __init__(
        self, name: str, work: Callable[[], Any], loop: Loop, on_return: Callable[[], None]
    ) -> None:
        self.name, self.work = name, work
        self._loop, self._on_return = loop, on_return
        self.running = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.left_at = 0.0
        self.fairness: Fairness | None = None
        self._awaitable: Any = None
        self._future: Future[Any] | None = None
        self._barrier: threading.Barrier | None = None
        self.thread: threading.Thread
        self._hire()

    def start(self, barrier: threading.Barrier | None = None) -> None:
        self.running, self.result, self.error, self._barrier = True, None, None, barrier
        self._go.release()

    def frames(self) -> list[FrameType]:
        """Its stack, innermost first."""
        if self._awaitable is not None:
            return frames_of(self._awaitable)
        return thread_frames(self.thread)

    def gave_up(self) -> Callable[[], bool]:
        """Tells later whether what its coroutine now awaits was cut short, as a timeout does."""
        future = future_in(self.frames()[:1]) if self._awaitable is not None else None
        return future.cancelled if future else bool

    def interrupt(self) -> None:
        if self._future:
            self._future.cancel()
        elif self.running:
            _interrupt(self.thread.ident or 0)

    def replace_thread(self) -> None:
        """Leave the old one behind: it is a daemon, so it cannot keep pytest from exiting."""
        self.running, self._future, self._awaitable = False, None, None
        self._hire()
        # While an exception is on its way to a thread that sleeps, Python 3.11 spins in every
        # traced call. One that arrives clears that flag.
        with suppress(Interrupted):
            _interrupt(threading.get_ident())
            while True:
                pass

    def dismiss(self) -> None:
        thread, self.thread = self.thread, threading.current_thread()
        if self.running:
            return
        self._go.release()
        thread.join(1)

    def _hire(self) -> None:
        self._go = threading.Lock()
        self._go.acquire()
        serve = partial(contextvars.copy_context().run, self._serve, self._go)
        self.thread = threading.Thread(target=serve, name=f"actor-{self.name}", daemon=True)
        self.thread.start()
        self.thread_id = self.thread.native_id or 0

    def _serve(self, go: threading.Lock) -> None:
        me = threading.current_thread()
        while self.thread is me:
            with suppress(Interrupted):
                go.acquire()
                if self.thread is me:
                    outcome = self._perform()
                    if self.thread is me:
                        self.result, self.error = outcome
                        self._awaitable = self._future = None
                        self.running = False
                        self._on_return()

    def _perform(self) -> tuple[Any, BaseException | None]:
        try:
            if self._barrier:
                self._barrier.wait()
            if self.fairness:
                sys.setprofile(self.fairness)
            self.left_at = monotonic()
            result = self.work()
            if inspect.isawaitable(result):
                self._awaitable, self._future = result, self._loop.submit(result)
                result = self._future.result()
            elif inspect.isgenerator(result) or inspect.isasyncgen(result):
                raise TypeError("The actor returned a generator, so its code has not run.")
        except BaseException as error:
            return None, error
        return result, None


def _interrupt(ident: int) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(Interrupted))


def thread_frames(thread: threading.Thread) -> list[FrameType]:
    frames, frame = [], sys._current_frames().get(thread.ident or 0)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def by_name(actors: Actors, fewest: int, most: int, method: str) -> dict[str, Callable[[], Any]]:
    if not isinstance(actors, Mapping | Sequence):
        raise PublishraceError(
            f"race.{method} takes a list or a dict of callables, not {type(actors).__name__}."
        )
    if not fewest <= len(actors) <= most:
        raise PublishraceError(f"race.{method} takes {fewest} to {most} actors, not {len(actors)}.")
    if isinstance(actors, Mapping):
        named = {str(name): work for name, work in actors.items()}
    else:
        names = ascii_uppercase if len(actors) <= 26 else range(1, len(actors) + 1)
        named = dict(zip(map(str, names), actors, strict=False))
    for name, work in named.items():
        if not callable(work):
            raise PublishraceError(
                f"Actor {name} is not callable: it is a {type(work).__name__}. "
                "Pass `lambda: app.publish()`, not `app.publish()`."
            )
    return named


def twin_groups(works: Sequence[Callable[[], Any]]) -> list[int]:
    """For each actor, the index of the first that is the same code on the same objects."""
    return [next(i for i, other in enumerate(works) if _same(work, other)) for work in works]


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, str | bytes | int | MethodType):
        return bool(one == other)
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, partial):
        return _same(*((p.func, p.args, tuple(p.keywords.items())) for p in (one, other)))
    if isinstance(one, FunctionType) and one.__code__ is other.__code__:
        return one.__globals__ is other.__globals__ and _same(_bound(one), _bound(other))
    return False


def _bound(function: FunctionType) -> tuple[Any, ...]:
    keywords = tuple((function.__kwdefaults__ or {}).items())
    return function.__closure__, function.__defaults__, keywords
