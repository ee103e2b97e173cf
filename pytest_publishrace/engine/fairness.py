"""Makes up for what holding actors does to their locks. It is a hook for sys.setprofile.

An actor that lets go of a lock and takes it again always beats the waiter, which has yet to wake.
No order could then put the waiter in that gap, so it pauses after each release. And an owner that
we hold would make the waiters time out, so their time starts only when nobody else can move.
"""

import threading
import traceback
from collections.abc import Hashable, Iterable
from itertools import islice
from types import FrameType
from typing import Any

from pytest_publishrace.engine.activity import Activity

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_RELEASES = ("release", "__exit__")
BETWEEN_LOOKS, DEPTH = 0.05, 12


class Fairness:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self.waiters: list[int] = []
        self.timeouts: set[Hashable] = set()
        """The lines that wait for another actor with a timeout."""
        self.held_back: set[int] = set()
        """The threads whose timeout has yet to start."""
        self.time_passes = True
        self._giving_way: set[int] = set()

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_return":
            if self.waiters and function.__name__ in _RELEASES and _is_a_locks(function):
                self._give_way()
        elif event == "c_call" and self.timeouts and function.__name__ == "acquire":
            frames = (outer for outer, _ in traceback.walk_stack(frame))
            if _is_a_locks(function) and lines_of(frames) in self.timeouts:
                self._await(function.__self__)

    def _give_way(self) -> None:
        self._giving_way.add(me := threading.get_native_id())
        self._activity.give_way(lambda: set(self.waiters) - self._giving_way)
        self._giving_way.discard(me)

    def _await(self, lock: threading.Lock) -> None:
        self.held_back.add(me := threading.get_native_id())
        while not self.time_passes:
            if lock.acquire(timeout=BETWEEN_LOOKS):
                lock.release()
                break
        self.held_back.discard(me)


def lines_of(frames: Iterable[FrameType]) -> tuple[Hashable, ...]:
    """Where a thread waits, the same with and without this hook."""
    lines = ((f.f_code, f.f_lineno) for f in frames if f.f_code.co_filename != __file__)
    return tuple(islice(lines, DEPTH))


def _is_a_locks(function: Any) -> bool:
    return isinstance(function.__self__, _LOCKS)
