"""Lets unscheduled work run to its end, and notices the work that has no end."""

import time
from collections import Counter
from collections.abc import Callable, Iterable

from pytest_publishrace.race.runtime.activity import LONGEST_ALARM
from pytest_publishrace.race.runtime.traffic import Traffic

REPEATS = 3
"""Work that a timer brings this often is periodic."""
ENDLESS = 200
"""So is work that no actor waits for and that comes this often without a pause."""
OVERTIME = 30
"""Requests that periodic work gets to finish what it is doing, if it never pauses."""
QUICK_TIMER = 0.25
AFTER_A_TIMER = 0.01


class Draining:
    def __init__(self, traffic: Traffic, limit: float) -> None:
        self._traffic, self._limit = traffic, limit
        self.background: set[int] = set()
        """Signatures of the periodic work."""
        self._lingering_pays: bool | None = None

    def now(self) -> None:
        self._drain(float)

    def before_the_race(self) -> None:
        """Let the set-up's work end, and hear what the application asks with no actor running."""
        traffic = self._traffic

        def linger() -> float:
            others = traffic.activity.thread_times(traffic.our_threads())
            alarms = traffic.activity.next_alarms(others, QUICK_TIMER)
            return alarms and alarms + AFTER_A_TIMER

        self._drain(linger)

    def after_a_run(self, helpers: Callable[[], Iterable[int]]) -> None:
        """Wait for the timers of these threads too, unless that has been seen to be in vain."""
        lingered = False

        def linger() -> float:
            nonlocal lingered
            if any(request.changed_rows for request in self._traffic.let_through):
                self._lingering_pays = True  # the background is more than an idle poll
            if self._lingering_pays is False:
                return 0.0
            if not self._traffic.has_seen_sql:
                seconds = LONGEST_ALARM
            elif self._traffic.awaits_follow_up():
                seconds = self._limit
            else:
                seconds = self._traffic.activity.next_alarms(helpers())
            lingered = lingered or seconds > 0
            return seconds and seconds + AFTER_A_TIMER

        if self._drain(linger, OVERTIME):
            self._lingering_pays = True
        elif lingered and self._lingering_pays is None:
            self._lingering_pays = False

    def _drain(self, linger: Callable[[], float], overtime: int = 0) -> bool:
        """Say whether anything came that is not periodic. `linger` says how long to rest."""
        traffic, deadline = self._traffic, time.monotonic() + self._limit
        came, by_timer, passed = Counter[int](), Counter[int](), set[int]()
        rests_until = 0.0
        while (left := deadline - time.monotonic()) > 0 and traffic.until_idle(left):
            tickets = traffic.take_arrivals()
            signatures = {ticket.signature for ticket in tickets}
            if news := signatures - self.background:
                came.update(news)
                by_timer.update(news if rests_until else ())
                self.background |= {s for s in news if by_timer[s] >= REPEATS or came[s] >= ENDLESS}
                rests_until = 0.0
            elif signatures <= passed or rests_until:
                rests_until = rests_until or time.monotonic() + linger()
                if time.monotonic() >= rests_until:
                    overtime -= 1
                    if not tickets or overtime < 0:
                        traffic.arrivals.extend(tickets)
                        break
            passed |= signatures
            for ticket in tickets:
                traffic.let_pass(ticket)
            if not tickets:
                traffic.wait(lambda: traffic.arrivals, rests_until - time.monotonic())
        return bool(came)
