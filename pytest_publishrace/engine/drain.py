"""Lets work pass that no lane owns, and finds out which of it has no end."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from math import inf

from pytest_publishrace.engine.activity import HORIZON, Timer
from pytest_publishrace.engine.background import Background
from pytest_publishrace.engine.patience import GRACE
from pytest_publishrace.engine.proc import Wait
from pytest_publishrace.engine.service import Operation
from pytest_publishrace.engine.traffic import Traffic

ENDLESS = 200
"""While no actor has work, what comes this often without a pause is a poller."""
QUICK_TIMER = 0.25
"""Event loops tick for their own sake, so before a race only a timer this near is waited for."""


class Drain:
    def __init__(
        self,
        traffic: Traffic,
        background: Background,
        timeout: float,
        meet: Callable[[Operation], None] = lambda operation: None,
    ) -> None:
        self._traffic, self._background, self._timeout = traffic, background, timeout
        self._now, self.meet = traffic.activity.now, meet
        self.held: list[Operation] = []
        """Background work, for as long as the traffic is held."""

    @contextmanager
    def holding(self) -> Iterator[None]:
        self.held.clear()
        self._old_threads = set(self._traffic.mark())
        with self._traffic.held():
            yield

    def take(self) -> list[Operation]:
        operations = self._traffic.take()
        for operation in operations:
            self.meet(operation)
        return operations

    def now(self, first: Iterable[Operation] = ()) -> list[Operation]:
        """Pass these and all that follows at once, up to the next openers. Return what passed."""
        passed, counts, due = list[Operation](), Counter[int](), list(first)
        deadline = self._now() + self._timeout
        while True:
            for operation in due:
                operation.let_pass()
            passed += due
            counts.update(operation.signature for operation in due)
            if not self._traffic.until_idle(deadline - self._now()):
                return passed
            due = []
            for operation in self.take():
                signature = operation.signature
                waits = signature in self._background.openers or counts[signature] >= ENDLESS
                (self.held if waits else due).append(operation)
            if not due:
                return passed

    def listen(self, heard: set[int]) -> None:
        """Before a race: let the set-up's work end, and hear what comes with no actor at work.

        `heard` holds the threads whose timer has brought nothing before.
        """
        background = self._background
        passed = self.now()
        counts = Counter(operation.signature for operation in passed)
        if self.held:
            endless = (o for o in passed if counts[o.signature] > ENDLESS // 2)
            self._learn(endless, self.held, 0.0)
        timers = [timer for timer in self._near(QUICK_TIMER) if timer.thread not in heard]
        until, deadline = _last(timers), self._now() + self._timeout
        first: dict[int, tuple[float, list[Operation]]] = {}
        while self._arrives_by(min(until, deadline)):
            for opener in self.take():
                if opener.signature in first:
                    came, tick = first[opener.signature]
                    self._learn(tick, [tick[0], opener], self._now() - came)
                    self.held.append(opener)
                else:
                    first[opener.signature] = self._now(), self.now([opener])
                    until = max(until, _last(self._near(HORIZON)))
        heard.update({timer.thread for timer in timers if timer.is_local} - background.threads)
        background.pollers = Counter(operation.signature for operation in self.held)

    def outlast(
        self, movers: Collection[int], thorough: bool, actors_at_work: bool = False
    ) -> float | None:
        """Give the pollers their turn. If `thorough`, wait for the timers of `movers` too.

        Returns when work first came that is not known as background.
        """
        background, late = self._background, list[list[Operation]]()
        started = quiet_since = self._now()
        first_late, ticks = None, list[list[Operation]]()
        wants_a_tick = thorough or background.has_had_work
        pending = {operation.signature for operation in self.held}
        pending |= background.pollers.keys() if wants_a_tick else set()
        awaited = pending & background.pollers.keys()
        while self._now() < started + self._timeout:
            looked_at = self._now()
            self.held += self.take()
            waiting = background.openers - pending
            if opener := next((o for o in self.held if o.signature not in waiting), None):
                self.held.remove(opener)
                pending.discard(opener.signature)
                tick = self.now([opener])
                ticks.append(tick)
                if background.has_news(tick):
                    is_known = opener.signature in background.signatures
                    if is_late := not is_known and opener.thread not in background.threads:
                        late.append(tick)
                        first_late = first_late or self._now()
                    background.has_had_work |= not is_late
                    quiet_since = self._now()
                    awaited = set(background.pollers)
                    pending |= awaited
                continue
            until = quiet_since + max(HORIZON, 2 * background.period) if pending & awaited else 0.0
            if thorough or late:
                until = max(until, self.next_timer(movers, quiet_since))
            if until <= looked_at:
                for signature in pending & awaited:
                    del background.pollers[signature]  # it has stopped
                break
            self._arrives_by(until)
        else:  # what has come again and again for as long as a run may be silent has no end
            counts = Counter(tick[0].signature for tick in late)
            for tick in (tick for tick in late if counts[tick[0].signature] > 2):
                self._learn(tick, tick[:1], self._timeout / counts[tick[0].signature])
                background.pollers |= Counter([] if actors_at_work else [tick[0].signature])
        for tick in ticks:
            background.record(tick)
        return first_late

    def _arrives_by(self, time: float) -> bool:
        self._traffic.wait_for_timers(time)
        self._traffic.until_idle(self._timeout)
        return bool(self._traffic.arrivals)

    def _learn(self, tick: Iterable[Operation], openers: list[Operation], period: float) -> None:
        background = self._background
        background.learn(tick, (opener.signature for opener in openers))
        background.threads |= {opener.thread for opener in openers if opener.thread}
        background.period = max(background.period, period)

    def _near(self, for_loops: float) -> list[Timer]:
        timers, now = self._traffic.activity.timers(self._traffic.mark()), self._now()
        return [t for t in timers if t.due - now < (for_loops if t.kind is Wait.LOOP else HORIZON)]

    def horizon(self, timer: Timer) -> float:
        """A thread that was started for the purpose is worth a longer wait than a loop's tick."""
        is_new = timer.is_local and timer.thread not in self._old_threads
        return max(self._timeout, HORIZON) if is_new and timer.kind is not Wait.LOOP else HORIZON

    def next_timer(self, movers: Collection[int], since: float, longest: float = inf) -> float:
        """When the next one is due, of those that are near enough to `since`."""
        activity = self._traffic.activity
        if not activity.exact or activity.peers.hidden:
            return since + min(longest, QUICK_TIMER)
        timers = (t for t in activity.timers(movers) if t.thread not in self._background.threads)
        near = (t for t in timers if t.due < since + min(longest, self.horizon(t)))
        return min((timer.due + 0.001 for timer in near), default=0.0)


def _last(timers: list[Timer]) -> float:
    return max((timer.due + GRACE for timer in timers), default=0.0)
