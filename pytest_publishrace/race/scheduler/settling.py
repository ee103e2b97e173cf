"""After a step, waits until every lane has either asked for its next step or cannot."""

import time
from collections.abc import Callable, Hashable

from pytest_publishrace.race.runtime.activity import LONGEST_ALARM
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.scheduler.attribution import Attribution
from pytest_publishrace.race.scheduler.habits import Habits, Site
from pytest_publishrace.race.scheduler.lanes import Lane, Silence, Stuck
from pytest_publishrace.race.search.model import Status

BRIEF = 0.001
FLUSHES = 10
"""Background work may be queued for the same connection as a stalled actor, several deep."""


class Settling:
    def __init__(
        self,
        traffic: Traffic,
        habits: Habits,
        lanes: list[Lane],
        limit: float,
        refuse: Callable[[Lane], None],
    ) -> None:
        self._traffic, self._habits, self._lanes = traffic, habits, lanes
        self._limit, self._refuse = limit, refuse
        self.attribution = Attribution(traffic, habits, lanes)
        self._ours = traffic.our_threads() | {lane.actor.thread_id for lane in lanes}
        self._stepped_at = 0.0
        self.picked_up = False
        """In the last step, a poller took up what the actor had left for it."""
        self.was_simple = False
        """All that happened after the last step was that its actor asked for the next."""
        self.attribution.background += traffic.take_arrivals()
        self._note_times()
        self._times_at_start = self._times

    def settle(self, current: Lane, caused: bool = True) -> None:
        if caused:
            self._stepped_at = time.monotonic()
        self.was_simple = caused and self._takes_its_own_next(current)
        if self.was_simple:
            return
        traffic, first_look, flushes = self._traffic, caused, 0
        lag = max(map(_lag, self._lanes))
        lag_until = lag and time.monotonic() + lag
        while True:
            looked_at = time.monotonic()
            if not traffic.until_idle(
                self._limit, [lane.link for lane in self._lanes if lane.link]
            ):
                raise Stuck(f"The application was still busy after {self._limit:g} s.")
            self.attribution.hand_out(current, caused, first_look)
            first_look = False
            if dead := [lane for lane in self._lanes if lane.crashed and lane.ticket]:
                self._refuse(dead[0])
                continue
            self._note_times()
            left = max(lag_until, *(self._review(lane, caused) for lane in self._lanes)) - looked_at
            stalled = any(lane.status is Status.STALLED for lane in self._lanes)
            frozen = any(lane.frozen for lane in self._lanes)
            # An actor may be waiting for background work, or for a connection that it holds.
            waits = left > 0 or (stalled and flushes < FLUSHES)
            if waits and not frozen and self.pass_background():
                flushes, caused = flushes + 1, True
            elif left <= 0:
                return self._pass_over()
            else:
                self.wait_for_news(left)
                caused = False

    def wait_for_news(self, seconds: float, also: Callable[[], object] = bool) -> bool:
        owing = [lane.actor for lane in self._lanes if lane.status is Status.STALLED]
        arrivals = self._traffic.arrivals
        return self._traffic.wait(
            lambda: arrivals or also() or not all(actor.running for actor in owing), seconds
        )

    def pass_background(self, builds_too: bool = False) -> bool:
        held = self.attribution.background
        tickets = [ticket for ticket in held if builds_too or not ticket.outlasting]
        for ticket in tickets:
            held.remove(ticket)
            self._traffic.let_pass(ticket)
        return bool(tickets)

    def helpers(self) -> list[int]:
        """The threads that may have work from an actor: those that ran, and any that polls."""
        if self._habits.background:
            return list(self._times)
        return [t for t, used in self._times.items() if used != self._times_at_start.get(t)]

    def _note_times(self) -> None:
        self._times = self._traffic.activity.thread_times(self._ours)
        self._nothing_on_its_way = not self._traffic.poll(0) and not self._traffic.arrivals

    def _takes_its_own_next(self, lane: Lane) -> bool:
        """The usual case needs no look at any thread: nobody else has run."""
        traffic, actor = self._traffic, lane.actor
        if traffic.activity.peers or self._habits.careful or lane.crashed or not lane.is_main:
            return False
        if not self._nothing_on_its_way or self._habits.background:
            return False
        if not lane.is_idle or any(other.status is Status.STALLED for other in self._lanes):
            return False
        traffic.wait(lambda: traffic.arrivals or not actor.running, BRIEF)
        if len(traffic.arrivals) != 1 or not actor.running:
            return False
        if len(traffic.proxy.busy) > sum(bool(other.blockers) for other in self._lanes):
            return False
        if traffic.activity.thread_times(self._ours) != self._times:
            return False
        lane.ticket = traffic.arrivals.popleft()
        self._habits.own_senders.add(lane.group)
        return True

    def _review(self, lane: Lane, caused: bool) -> float:
        """Keep the lane's record of silence up to date. Return until when to wait for it."""
        now, silence = time.monotonic(), lane.silence
        place = self._place(lane) if lane.is_idle else None
        if silence and silence.place != place:
            self._note_waking(silence, now, caused)
            lane.silence = silence = None
        if place and not silence:
            site = self._habits.sites.get(place)
            if site is None:
                site = self._habits.sites[place] = Site(self._first_patience(lane))
            patience = min(max(site.patience, self._rest_of_sleep(lane)), self._limit)
            lane.silence = silence = Silence(place, site, now, patience, lane.owes_an_answer)
            if lane.owes_an_answer:
                self._habits.pauses.add(lane.position)
        if not silence or silence.passed_over_at or not silence.patience:
            return 0.0
        return silence.since + silence.patience

    def _place(self, lane: Lane) -> Hashable:
        if not lane.owes_an_answer:
            return lane.position
        stack = tuple((frame.f_code, frame.f_lineno) for frame in lane.actor.frames()[:12])
        return lane.position, stack

    def _rest_of_sleep(self, lane: Lane) -> float:
        left = self._traffic.activity.sleeps_for(lane.actor.thread_id)
        return left + self._habits.grace if 0 < left < self._limit else 0.0

    def _first_patience(self, lane: Lane) -> float:
        activity = self._traffic.activity
        if lane.owes_an_answer:
            return self._habits.grace
        if any(call.awaits_follow_up() for call in lane.calls):
            return self._limit
        if lane.index == 0 and not self._traffic.has_seen_sql and lane.actor.error is None:
            return LONGEST_ALARM
        has_worked = lane.is_main or lane.last_signature
        alarms = activity.next_alarms(self.helpers()) if has_worked else 0.0
        if has_worked and self._habits.background:  # a poller that is held has no timer running
            alarms = activity.longest_alarm + self._habits.grace
        return alarms and alarms + self._habits.grace

    def _note_waking(self, silence: Silence, now: float, caused: bool) -> None:
        passed_over = silence.passed_over_at
        if not caused:
            since_a_step = now - self._stepped_at if passed_over else None
            self._habits.woke_alone(silence.site, now - silence.since, since_a_step)
        elif not passed_over and not silence.owes_an_answer:
            silence.site.slow = self.picked_up = True
        elif passed_over and silence.owes_an_answer:
            self._habits.woke_in_a_step(silence.site, now - silence.since, now - passed_over)

    def _pass_over(self) -> None:
        now = time.monotonic()
        for lane in self._lanes:
            if lane.silence and not lane.silence.passed_over_at:
                lane.silence.passed_over_at = now
                self._habits.outwaited(lane.silence.site, lane.silence.patience)


def _lag(lane: Lane) -> float:
    return lane.silence.site.patience if lane.silence and lane.silence.site.lags else 0.0
