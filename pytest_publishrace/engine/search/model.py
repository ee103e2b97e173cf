"""What the runs so far have taught about the actors. No I/O.

An event is one step together with its causes: the same actor's previous event and, for each
other actor, the latest event that conflicts with it. Whenever those causes recur, the step does
the same again, so it need not be run. A state is the last event of each lane, and two orders
that differ only in steps that do not conflict reach the very same state.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, TypeVar, cast

from pytest_publishrace.engine.footprint import EVERYTHING, NOTHING, STARTING, Footprint

T = TypeVar("T")
ALL = -1


class Status(IntEnum):
    NEW = auto()
    READY = auto()
    LATE = auto()
    """It goes only when its rivals cannot: a running build, or a frozen actor."""
    POLLING = auto()
    BLOCKED = auto()
    STALLED = auto()
    DONE = auto()
    WORKING = auto()
    """Only within a step."""


class Pruning(Enum):
    FULL = auto()
    DISTINCT_TWINS = auto()
    """Identical callables turned out to send different values."""
    TWIN_STARTS = auto()
    """The actors affect each other outside the database, so every step conflicts."""
    NONE = auto()


LATE_REPLY = "late_reply"
"""Stands where a fault would: the statement runs, and delivering its reply is a step of its own."""


class Choice(NamedTuple):
    lane: int
    fault: str = ""


Plan = list[Choice]


class Effect(NamedTuple):
    """What a step was seen to do."""

    signature: int
    status: Status
    footprint: Footprint = NOTHING
    others: tuple[tuple[int, Status, Footprint], ...] = ()
    """The other lanes that it woke or changed."""
    answer: object = None
    values: int = 0
    memo: Hashable = None
    faults: tuple[str, ...] = ()
    """Those that could have struck at this step."""
    arrivals: tuple[int, ...] = ()
    """Signatures of what arrived though no actor was owed it."""
    behind: int = ALL
    """For a lane that is now late or blocked: the groups, as bits, that it waits for."""


_WOKEN = Effect(0, Status.READY)


class Event:
    __slots__ = ("effect", "followers", "footprint", "lane", "previous", "reach", "status", "wakes")

    def __init__(
        self,
        previous: Event | None,
        status: Status,
        footprint: Footprint,
        effect: Effect,
        lane: int,
    ) -> None:
        self.previous, self.status, self.footprint = previous, status, footprint
        self.effect, self.lane = effect, lane
        self.reach: Footprint = previous.reach.union(footprint) if previous else footprint
        if previous and self.reach == previous.reach:
            self.reach = previous.reach
        self.followers: tuple[Footprint, ...] = ()
        self.wakes: tuple[Event, ...] = ()


State = tuple[Event, ...]


def enabled(statuses: Sequence[Status], twins: Sequence[int]) -> list[int]:
    """The lanes that can go next, but for the late ones. Twins start in order."""
    lanes, waiting_groups = [], set()
    for lane, status in enumerate(statuses):
        if status is Status.READY:
            lanes.append(lane)
        elif status is Status.NEW and twins[lane] not in waiting_groups:
            waiting_groups.add(twins[lane])
            lanes.append(lane)
    return lanes


def with_late(
    lanes: list[int], statuses: Sequence[Status], groups: Sequence[int], behind: Mapping[int, int]
) -> list[int]:
    """Add each late lane whose rivals cannot move, and wait for nobody who can."""
    late = [lane for lane, status in enumerate(statuses) if status is Status.LATE]
    if not late or not lanes:
        return lanes or late
    bits = [1 << groups[lane % len(groups)] for lane in range(len(statuses))]
    waiting = (Status.BLOCKED, Status.STALLED, Status.POLLING)

    def is_free(rivals: int) -> bool:
        for _ in statuses:
            for lane, status in enumerate(statuses):
                if bits[lane] & rivals and status in waiting:
                    rivals |= behind.get(lane, ALL)
        return not any(bits[lane] & rivals for lane in lanes)

    return sorted(lanes + [lane for lane in late if is_free(behind.get(lane, ALL))])


class Model:
    def __init__(self, twins: Sequence[int], pruning: Pruning, twins_differ: bool = True) -> None:
        self.pruning, self._twins_differ = pruning, twins_differ
        self.exhaustive = pruning in (Pruning.TWIN_STARTS, Pruning.NONE)
        self.kin = twins
        """Each actor's group, however much is pruned."""
        self.twins = list(range(len(twins)) if pruning is Pruning.NONE else twins)
        # Twins that share a root share all their events, so mirror images are one state.
        self.groups = self.twins if pruning is Pruning.FULL else list(range(len(twins)))
        roots = {group: self._root(Status.NEW, group) for group in self.groups}
        self.start: State = tuple(roots[group] for group in self.groups)
        self.touched = dict.fromkeys(self.groups, NOTHING)
        self.checked: set[State] = set()
        self.ran: set[int] = set()
        """A hash of each order that was really run."""
        self._absent = self._root(Status.DONE, -1)
        self._events: dict[tuple[object, ...], Event] = {}
        self._shared: dict[Any, Any] = {}

    def enabled(self, state: State) -> list[int]:
        statuses = [event.status for event in state]
        lanes = enabled(statuses, self.twins)
        if Status.LATE not in statuses:
            return lanes
        behind = {lane: event.effect.behind for lane, event in enumerate(state)}
        return with_late(lanes, statuses, self.kin, behind)

    def start_matters(self, lane: int) -> bool:
        """Twins start in order. If that gives them different parts, a start is a step by itself."""
        return self._twins_differ and self.twins.count(self.twins[lane]) > 1

    def canonical(self, state: State) -> State:
        return tuple(sorted(state, key=id)) if self.pruning is Pruning.FULL else state

    def find(self, state: State, choice: Choice) -> Event | None:
        for footprint in state[choice.lane].followers:
            if event := self._events.get(self._causes(state, choice, footprint)):
                return event
        return None

    def learn(self, state: State, choice: Choice, effect: Effect) -> Event:
        lane, footprint = choice.lane, effect.footprint
        if self.exhaustive or choice.fault:
            footprint = EVERYTHING
        elif state[lane].status is Status.NEW and self.pruning is Pruning.DISTINCT_TWINS:
            footprint = footprint.union(Footprint(0, STARTING))
        if self.exhaustive:
            effect = effect._replace(footprint=EVERYTHING, values=0)
        effect, footprint = self._share(effect), self._share(footprint)
        previous = state[lane]
        event = Event(previous, effect.status, footprint, effect, lane)
        self._events[self._causes(state, choice, footprint)] = event
        if footprint not in previous.followers:
            previous.followers = self._share((*previous.followers, footprint))
        self._touch(lane, footprint)
        for other, status, theirs in effect.others:
            before = state[other] if other < len(state) else self._absent
            theirs = EVERYTHING if footprint == EVERYTHING else theirs
            event.wakes += (Event(before, status, theirs, _WOKEN, other),)
            self._touch(other, theirs)
        return event

    def after(self, state: State, lane: int, event: Event) -> State:
        lanes = list(state)
        lanes[lane] = event
        for woken in event.wakes:
            lanes += [self._absent] * (woken.lane + 1 - len(lanes))
            mirrored = self.pruning is Pruning.FULL and woken.previous in state
            lanes[state.index(woken.previous) if mirrored else woken.lane] = woken
        return tuple(lanes)

    def matters_to_others(self, lane: int, footprint: Footprint) -> bool:
        if self.exhaustive:
            return True
        others = self.groups[:lane] + self.groups[lane + 1 :]
        others += [side for side in self.touched if side >= len(self.groups) and side != lane]
        return any(footprint.conflicts(self.touched[group]) for group in others)

    def _share(self, value: T) -> T:
        """One object for all equal values: a long search has many events and few kinds of them."""
        return cast(T, self._shared.setdefault(value, value))

    def _touch(self, lane: int, footprint: Footprint) -> None:
        group = self.groups[lane] if lane < len(self.groups) else lane
        self.touched[group] = self.touched.get(group, NOTHING).union(footprint)

    def _causes(self, state: State, choice: Choice, footprint: Footprint) -> tuple[object, ...]:
        if self.exhaustive:
            return choice, *state
        causes = []
        for lane, event in enumerate(state):
            if lane != choice.lane and footprint.conflicts(event.reach):
                while event.previous and not footprint.conflicts(event.footprint):
                    event = event.previous
                causes.append(event)
        causes.sort(key=id)
        return state[choice.lane], choice.fault, footprint, *causes

    @staticmethod
    def _root(status: Status, lane: int) -> Event:
        return Event(None, status, NOTHING, Effect(0, status), lane)
