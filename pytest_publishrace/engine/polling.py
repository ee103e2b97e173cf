"""Notices a loop that does not end by itself, and lets the others go first. No I/O.

No count or pace tells a poll from a long loop. So a loop is left to run until the run's own limits
would stop it, and is no poll after all if it is ever seen to end unaided.
"""

from collections import defaultdict
from collections.abc import Hashable

from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.machine import Lane, Machine
from pytest_publishrace.engine.search.model import Status
from pytest_publishrace.engine.search.schedule import MOST_STEPS
from pytest_publishrace.engine.service import Operation, Stuck


class Polls:
    """What one race knows. Each is a signature."""

    def __init__(self) -> None:
        self.known: set[int] = set()
        self.certain: set[int] = set()
        """Named by the user, or assumed openly."""
        self.finite: set[int] = set()


class Polling:
    def __init__(self, machine: Machine, habits: Habits, polls: Polls, now: float) -> None:
        self._machine, self._habits, self._polls = machine, habits, polls
        self._seen: defaultdict[int, set[Hashable]] = defaultdict(set)
        self._lately: defaultdict[int, set[Hashable]] = defaultdict(set)
        """What each lane has seen since any last did something new."""
        self._repeats: list[Operation] = []
        self._since = now
        self._unaided: defaultdict[Lane, list[int]] = defaultdict(list)
        """Pollers that had to go on, as nobody else could."""

    def note(self, lane: Lane, operation: Operation, now: float) -> list[Operation]:
        """After a step. Returns the operations of an endless loop that nobody waits for."""
        if operation.kind == "resume":
            return []
        polls, seen = self._polls, (operation.signature, operation.answer)
        if operation.signature not in polls.known or seen not in self._seen[lane.index]:
            self._leave_loop(lane)
            self.news()
        elif seen in self._lately[lane.index]:
            self._machine.poll(lane)
            self._habits.stop_pruning("an actor polls")
        self._lately[lane.index].add(seen)
        if seen in self._seen[lane.index]:
            return self._repeat(lane, operation, now)
        self._seen[lane.index].add(seen)
        self._repeats, self._since = [], now
        return []

    def news(self) -> None:
        for lane in self._machine.lanes:
            self._machine.stop_polling(lane)
        self._lately.clear()
        self._unaided.clear()

    def take_turns(self, last: Lane) -> None:
        """When only pollers are left, they go round."""
        if last.status is Status.DONE:
            self._leave_loop(last)
        if min(self._machine.statuses) is Status.POLLING:
            pollers = self._machine.having(Status.POLLING)
            lane = min(pollers, key=lambda lane: lane.index <= last.index)
            self._unaided[lane].append(lane.last.signature if lane.last else 0)
            self._machine.stop_polling(lane)

    def _leave_loop(self, lane: Lane) -> None:
        polls, turns = self._polls, self._unaided.pop(lane, [])
        # A poll that has had its answer may need the rest of the turn to act on it.
        if len(turns) > len(self._lately[lane.index]) and (ended := set(turns) - polls.certain):
            polls.finite |= ended
            polls.known -= ended
            self._habits.reconsider()

    def _repeat(self, lane: Lane, operation: Operation, now: float) -> list[Operation]:
        habits, polls, repeats = self._habits, self._polls, self._repeats
        repeats.append(operation)
        if now - self._since < habits.timeout and len(repeats) < MOST_STEPS // 2:
            return []
        if operation.signature in polls.known:
            if now - self._since > habits.limit and not operation.wrote:
                raise Stuck(f"The same statements got the same answers for {habits.limit:g} s.")
        elif operation.signature not in polls.finite:
            loop = [one for one in repeats if one.lane == lane.index]
            if not self._machine.owes_an_answer(lane):
                return loop
            polls.known |= {one.signature for one in loop}
            habits.lessons += 1
        return []
