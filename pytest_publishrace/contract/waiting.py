"""Bounded waits for an application that may never answer."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """On a daemon thread, which an executor's are not: a hung call must not hang pytest."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, name="publishrace-caller", daemon=True).start()
    return future


def eventually(condition: Callable[[], object], seconds: float) -> bool:
    """Watch something that gives no signal, such as a status page. False if time ran out."""
    deadline = time.monotonic() + seconds
    pause = 0.0005
    while True:
        last_look = time.monotonic() > deadline
        if condition():
            return True
        if last_look:
            return False
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)


def expect(condition: object, otherwise: str) -> None:
    """Unlike `assert`, this survives `python -O` and shows only the sentence."""
    __tracebackhide__ = True
    if not condition:
        raise AssertionError(otherwise)
