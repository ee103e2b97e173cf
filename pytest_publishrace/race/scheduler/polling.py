"""Notices an actor that asks the same thing again and again, and lets the others go first.

Without this, the order in which it runs alone would never end.
"""

import time
from collections.abc import Hashable

from pytest_publishrace.race.scheduler.habits import Habits
from pytest_publishrace.race.scheduler.lanes import Lane, Stuck
from pytest_publishrace.race.search.model import Status

MANY_REPEATS = 200
SOME_REPEATS, A_LONG_TIME = 5, 1.0


class Polling:
    def __init__(self, habits: Habits, lanes: list[Lane], limit: float) -> None:
        self._habits, self._lanes, self._limit = habits, lanes, limit
        self._repeats: list[int] = []
        self._since = time.monotonic()

    def note(self, lane: Lane, signature: int, observation: Hashable) -> None:
        if observation in lane.seen_ever:
            self._note_repeat(signature)
        else:
            self._repeats, self._since = [], time.monotonic()
            for other in self._lanes:
                if other is not lane:
                    other.polling = False
                    other.seen_lately.clear()
        lane.polling = signature in self._habits.polls and observation in lane.seen_lately
        lane.seen_ever.add(observation)
        lane.seen_lately.add(observation)
        if lane.polling:
            self._habits.stop_pruning("an actor polls")

    def take_turns(self, last: Lane) -> None:
        """When only pollers are left, they go round."""
        statuses = [lane.status for lane in self._lanes]
        if Status.POLLING in statuses and min(statuses) is Status.POLLING:
            pollers = [lane for lane in self._lanes if lane.status is Status.POLLING]
            min(pollers, key=lambda lane: lane.index <= last.index).polling = False

    def _note_repeat(self, signature: int) -> None:
        self._repeats.append(signature)
        count, seconds = len(self._repeats), time.monotonic() - self._since
        if seconds > self._limit and count >= SOME_REPEATS:
            raise Stuck(f"The same statements got the same answers for {self._limit:g} s.")
        looping = count >= MANY_REPEATS or (count >= SOME_REPEATS and seconds > A_LONG_TIME)
        if looping and not self._habits.polls.issuperset(self._repeats):
            self._habits.polls.update(self._repeats)
            self._habits.lessons += 1
