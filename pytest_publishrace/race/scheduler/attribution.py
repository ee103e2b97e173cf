"""Decides whose each request is.

One actor runs at a time, so it is nearly always that actor's. The rest is for a step that wakes
a stalled actor, an actor that works in parallel with itself, and background work.
"""

from collections import Counter

from pytest_publishrace.race.runtime.draining import ENDLESS, REPEATS
from pytest_publishrace.race.runtime.tickets import Ticket
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.scheduler.habits import Habits
from pytest_publishrace.race.scheduler.lanes import Lane
from pytest_publishrace.race.search.schedule import MOST_LANES


class Attribution:
    def __init__(self, traffic: Traffic, habits: Habits, lanes: list[Lane]) -> None:
        self._traffic, self._habits, self._lanes = traffic, habits, lanes
        self._mains = list(lanes)
        self.background: list[Ticket] = []
        self.doubtful: list[int] = []
        """Signatures that were given to a lane without proof, since this was last cleared."""
        self._timer_born = Counter[int]()
        self._unawaited = Counter[int]()

    def hand_out(self, current: Lane, caused: bool, first_look: bool) -> None:
        """`caused` means that the application has not rested since it was last answered."""
        tickets = self._traffic.take_arrivals()
        unproven = []
        for ticket in tickets:
            if ticket.link and not ticket.link.parked:
                continue
            if lane := self._proven_owner(ticket):
                self._give(ticket, lane)
            elif ticket.outlasting:
                self.background.append(ticket)
            else:
                unproven.append(ticket)
        habits = self._habits
        unproven.sort(key=lambda t: (t.signature in habits.background, t.signature))
        alone = len(tickets) == 1 and not any(self._stalled())
        for ticket in unproven:
            if not caused:
                self._timer_born[ticket.signature] += 1
            if not self._due(current):
                self._unawaited[ticket.signature] += 1
            periodic = self._timer_born[ticket.signature] >= REPEATS
            if periodic or self._unawaited[ticket.signature] >= ENDLESS:
                habits.learn_background({ticket.signature})
            if ticket.signature in habits.background and not (first_look and self._due(current)):
                self.background.append(ticket)
                continue
            if alone and caused:
                habits.follows[current.position].add(ticket.signature)
            self.doubtful.append(ticket.signature)
            self._give(ticket, self._likely_owner(ticket, current, unproven))

    def _due(self, lane: Lane) -> bool:
        """It has asked for something, even if that reads like what the background asks."""
        habits = self._habits
        asks_by_proxy = lane.group not in habits.own_senders and lane.position not in habits.pauses
        return lane.is_idle and lane.owes_an_answer and asks_by_proxy

    def _stalled(self) -> list[Lane]:
        lanes = [lane for lane in self._lanes if lane.is_idle and lane.owes_an_answer]
        return sorted(
            (lane for lane in lanes if lane.silence),
            key=lambda lane: lane.silence.since if lane.silence else 0,
        )

    def _proven_owner(self, ticket: Ticket) -> Lane | None:
        if ticket.call and ticket.call.owner is not None:
            return self._lanes[ticket.call.owner]
        threads = {lane.actor.thread_id: lane for lane in self._mains if lane.actor.running}
        ticket.sender = ticket.sender or self._traffic.activity.sender(ticket.port, threads)
        if ticket.sender in threads:
            self._habits.own_senders.add(threads[ticket.sender].group)
            return threads[ticket.sender]
        use = self._traffic.uses[ticket.link] if ticket.link else None
        return self._lanes[use.owner] if use and use.worked and use.owner is not None else None

    def _likely_owner(self, ticket: Ticket, current: Lane, rivals: list[Ticket]) -> Lane:
        awaited = [lane for lane in self._lanes if lane.silence and not lane.silence.passed_over_at]
        first = [current] if current.owes_an_answer else []
        candidates = [
            lane for lane in (*first, *self._stalled(), *awaited, current) if lane.is_idle
        ]
        follows = self._habits.follows
        for lane in candidates:
            if ticket.signature in follows[lane.position]:
                return lane
        later = {rival.signature for rival in rivals[rivals.index(ticket) + 1 :]}
        unclaimed = (lane for lane in candidates if not follows[lane.position] & later)
        return next(unclaimed, current)

    def _give(self, ticket: Ticket, lane: Lane) -> None:
        if not lane.is_idle:
            index = lane.index % len(self._mains)
            while index < len(self._lanes) and not self._lanes[index].is_idle:
                index += len(self._mains)
            if index >= MOST_LANES:
                return self.background.append(ticket)
            while len(self._lanes) <= index:
                main = self._mains[len(self._lanes) % len(self._mains)]
                self._lanes.append(Lane(len(self._lanes), main.actor, main.group, False, True))
            lane = self._lanes[index]
            self._habits.stop_pruning("an actor does two things at once")
        lane.ticket = ticket
