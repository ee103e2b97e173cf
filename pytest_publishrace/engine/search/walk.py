"""Decides which orders must really be run. No I/O.

It walks the model, fewest forced switches first. A run is asked for only where the walk meets
a step that has not been seen with these causes, or an end that has not been checked.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from pytest_publishrace.engine.footprint import Footprint
from pytest_publishrace.engine.search.levels import Levels
from pytest_publishrace.engine.search.model import Choice, Event, Model, Plan, State, Status
from pytest_publishrace.engine.search.shards import Share, Turns
from pytest_publishrace.engine.search.sweep import sweep


class _Place(NamedTuple):
    """A state, and one way to reach it."""

    state: State
    choice: Choice | None = None
    parent: "_Place | None" = None
    faulted: bool = False
    turns: Turns = ()

    def plan(self, *then: Choice) -> Plan:
        choices, place = list(reversed(then)), self
        while place.choice and place.parent:
            choices.append(place.choice)
            place = place.parent
        return choices[::-1]


_Move = tuple[_Place, Choice]
_plain = cache(Choice)
Plans = Generator[Plan, None, None]


class _Outdated(Exception):
    """A step that was passed over as private has turned out to conflict."""


class Impossible(Exception):
    """Thrown into the plans: the last one cannot be run, nor can what lies beyond it."""


class Search:
    """Each plan that it yields must be run and recorded in the model before the next is taken."""

    def __init__(
        self,
        model: Model,
        faults: Sequence[str] = (),
        share: Share | None = None,
        spare: Callable[[], int] = int,
    ) -> None:
        """`spare` says, after the serial orders, how many steps may go to needless ones."""
        self.model, self._faults, self._share = model, faults, share
        self._spare = spare
        self.exhausted = False
        """No order is left that a service could tell from one that was tried."""
        self.switches = -1
        """Every order with up to this many forced switches was tried. A fault counts as one."""
        self._private: set[tuple[int, Footprint]] = set()

    def serial_plans(self) -> Plans:
        return self._walk(most_switches=0)

    def pruned_plans(self) -> Plans:
        yield from self._walk(most_switches=None)
        self.exhausted = True

    def plans(self) -> Plans:
        yield from self.serial_plans()
        levels = Levels(self.model, self._spare())
        yield from _each(sweep(self.model))
        if self._share:
            self._share.fix_cut(self.model)
        else:
            yield from _each(levels.plans(most_switches=1))
        yield from self.pruned_plans()
        if not self._share or not self._share.index:
            yield from _each(levels.plans())

    def _walk(self, most_switches: int | None) -> Plans:
        while True:
            self._private.clear()
            try:
                return (yield from self._levels(most_switches))
            except _Outdated:
                self.switches = min(self.switches, 0)

    def _levels(self, most_switches: int | None) -> Plans:
        model, start = self.model, _Place(self.model.start)
        level = [(start, _plain(lane)) for lane in model.enabled(start.state)]
        seen: set[tuple[object, ...]] = set()
        switches = 0
        while level and (most_switches is None or switches <= most_switches):
            stack, level = level[::-1], []
            while stack:
                place, choice = stack.pop()
                if not model.exhaustive:  # otherwise no state is reached twice
                    key = (choice.fault, place.state[choice.lane], *model.canonical(place.state))
                    if key in seen:
                        continue
                    seen.add(key)
                try:
                    if self._faults and not place.faulted and not choice.fault:
                        level += yield from self._faults_at(place, choice)
                    reached = yield from self._stretch(place, choice)
                    if reached and not model.enabled(reached.state):
                        yield from self._check_end(reached)
                except Impossible:
                    continue
                if reached is None:
                    continue
                lanes = model.enabled(reached.state)
                if choice.lane in lanes and choice.fault != "freeze":
                    stack.append((reached, _plain(choice.lane)))
                    level += [(reached, _plain(lane)) for lane in lanes if lane != choice.lane]
                else:
                    stack += [(reached, _plain(lane)) for lane in reversed(lanes)]
            self.switches = max(self.switches, switches)
            switches += 1

    def _faults_at(self, place: _Place, choice: Choice) -> Generator[Plan, None, list[_Move]]:
        event = yield from self._event(place, choice)
        if event.status is Status.READY and self._is_private(place, choice.lane, event):
            place = self._moved(place, choice, event)  # a start, which is joined to the first step
            event = yield from self._event(place, choice)
        possible = (fault for fault in self._faults if fault in event.effect.faults)
        return [(place, Choice(choice.lane, fault)) for fault in possible]

    def _stretch(self, place: _Place, choice: Choice) -> Generator[Plan, None, _Place | None]:
        """Take one step that others can notice, with the private steps before and after it."""
        noticed = False
        while True:
            event = yield from self._event(place, choice)
            private = self._is_private(place, choice.lane, event)
            if noticed and not private:
                return place
            noticed = noticed or not private
            place, turns = self._moved(place, choice, event), place.turns
            if self._share and place.turns != turns and not self._share.owns(place.turns):
                return None
            if event.status is not Status.READY or (noticed and self._all_public(place)):
                return place
            choice = _plain(choice.lane)

    def _all_public(self, place: _Place) -> bool:
        return (
            self.model.exhaustive
            or (bool(self._faults) and not place.faulted)
            or (self._share is not None and self._share.before_cut(place.turns))
        )

    def _is_private(self, place: _Place, lane: int, event: Event) -> bool:
        if self.model.exhaustive and place.state[lane].status is Status.NEW:
            return not self.model.start_matters(lane)
        if self._all_public(place) or self.model.matters_to_others(lane, event.footprint):
            return False
        self._private.add((lane, event.footprint))
        return True

    def _moved(self, place: _Place, choice: Choice, event: Event) -> _Place:
        state = self.model.after(place.state, choice.lane, event)
        turns = self._share.turns_after(place.turns, choice.lane, event) if self._share else ()
        return _Place(state, choice, place, place.faulted or bool(choice.fault), turns)

    def _event(self, place: _Place, choice: Choice) -> Generator[Plan, None, Event]:
        while (event := self.model.find(place.state, choice)) is None:
            yield from self._run(place.plan(choice))
        return event

    def _check_end(self, place: _Place) -> Plans:
        if self.model.canonical(place.state) not in self.model.checked:
            yield from self._run(place.plan())

    def _run(self, plan: Plan) -> Plans:
        yield plan
        if any(self.model.matters_to_others(*step) for step in self._private):
            raise _Outdated


def _each(plans: Iterable[Plan]) -> Plans:
    for plan in plans:
        with suppress(Impossible):
            yield plan
