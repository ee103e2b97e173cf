"""Leads one run along a plan, and holds what happens against the model. No I/O."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_publishrace.race.search.model import (
    LATE_REPLY,
    Choice,
    Effect,
    Event,
    Model,
    Pruning,
    Status,
    enabled,
)

_UNDER_WAY = (Status.READY, Status.LATE, Status.POLLING, Status.BLOCKED)


class Departure(NamedTuple):
    """The first step that did not go as it had before."""

    step: int
    lane: int
    expected: Effect
    actual: Effect


class Detour(NamedTuple):
    """The first planned step that could not be taken."""

    step: int
    lane: int
    status: Status


class Guide:
    """After the plan, a lane runs until it cannot, and then the next one does."""

    def __init__(self, plan: Iterable[Choice], twins: Sequence[int], model: Model | None = None):
        self._plan, self._twins, self._model = deque(plan), twins, model
        self._state = model.start if model else ()
        self._event: Event | None = None
        self.choices: list[Choice] = []
        self.effects: list[Effect] = []
        self.just_forced = False
        self.switches = 0
        self.overlapped = False
        self.interleaved = False
        """At some point two lanes each had a step to take."""
        self.departure: Departure | None = None
        self.detour: Detour | None = None
        self.twins_differ = False
        self._moves = Counter[int]()
        self._first_values: dict[int, int] = {}

    @property
    def expected(self) -> Effect | None:
        return self._event.effect if self._event else None

    def choose(self, statuses: Sequence[Status]) -> Choice | None:
        lanes = enabled(statuses, self._twins)
        while self._plan and self._plan[0].lane not in lanes:
            lane = self._plan.popleft().lane
            status = statuses[lane] if lane < len(statuses) else Status.DONE
            if not self.detour or (self.detour.status is Status.DONE and status is not Status.DONE):
                self.detour = Detour(len(self.choices), lane, status)
        if not lanes:
            if self._model:
                self._model.checked.add(self._model.canonical(self._state))
            return None
        self.interleaved = self.interleaved or sum(s in _UNDER_WAY for s in statuses) > 1
        last = self.choices[-1] if self.choices else Choice(lanes[0])
        if self._plan:
            choice = self._plan.popleft()
        else:
            choice = Choice(min(lanes, key=lambda lane: lane < last.lane))
        switched = bool(self.choices) and choice.lane != last.lane
        self.just_forced = switched and last.lane in lanes and last.fault in ("", LATE_REPLY)
        self.switches += self.just_forced
        self.overlapped = self.overlapped or (switched and statuses[last.lane] is not Status.DONE)
        if choice.fault == LATE_REPLY:
            self._model = None  # to the database it is an order like any other
        self._event = self._model.find(self._state, choice) if self._model else None
        return choice

    def record(self, choice: Choice, effect: Effect | None) -> None:
        """The effect is None if the run got stuck in this step."""
        self.choices.append(choice)
        if effect:
            self.effects.append(effect)
        model, event = self._model, self._event
        if not model or not effect:
            return
        self._moves[choice.lane] += 1
        if choice.lane < len(self._twins) and self._moves[choice.lane] == 2:
            first = self._first_values.setdefault(self._twins[choice.lane], effect.values)
            self.twins_differ |= model.exhaustive and not choice.fault and first != effect.values
        if event is None:
            event = model.learn(self._state, choice, effect)
        elif _outline(effect, model) != _outline(event.effect, model):
            self.departure = Departure(len(self.choices) - 1, choice.lane, event.effect, effect)
            self._model = self._event = None
            return
        elif event.lane != choice.lane and event.effect.values != effect.values:
            self.twins_differ = True
        self._state = model.after(self._state, choice.lane, event)


def _outline(effect: Effect, model: Model) -> object:
    if model.pruning is Pruning.FULL:
        others: object = sorted(status for _, status, _ in effect.others)
    else:
        others = [(lane, status) for lane, status, _ in effect.others]
    return effect.signature, effect.status, others, None if model.exhaustive else effect.answer
