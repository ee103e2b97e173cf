"""Leads one run along a plan, and holds what happens against the model. No I/O."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_publishrace.engine.search.model import (
    LATE_REPLY,
    Choice,
    Effect,
    Event,
    Model,
    Pruning,
    Status,
    enabled,
    with_late,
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
        self._plan, self._model, self._kin = deque(plan), model, twins
        self._ran = model.ran if model else set()
        self._twins = model.twins if model else range(len(twins))
        self._behind: dict[int, int] = {}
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
        self.holds_a_reply = False
        self.answers_differ = False
        """A service answered otherwise than it had after the same causes."""
        self._moves = Counter[int]()
        self._first_values: dict[int, int] = {}

    @property
    def expected(self) -> Effect | None:
        return self._event.effect if self._event else None

    def choose(self, statuses: Sequence[Status]) -> Choice | None:
        lanes = with_late(enabled(statuses, self._twins), statuses, self._kin, self._behind)
        while self._plan and self._plan[0].lane not in lanes:
            if (stand_in := self._stand_in(self._plan[0].lane, lanes, statuses)) is not None:
                self._plan[0] = self._plan[0]._replace(lane=stand_in)
                break
            lane = self._plan.popleft().lane
            status = statuses[lane] if lane < len(statuses) else Status.DONE
            if not self.detour or (self.detour.status is Status.DONE and status is not Status.DONE):
                self.detour = Detour(len(self.choices), lane, status)
        if not lanes:
            self._ran.add(hash(tuple(self.choices)))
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
        if switched:
            actor, width = last.lane % len(self._kin), len(self._kin)
            left = (
                [last.lane] if choice.lane % width == actor else range(actor, len(statuses), width)
            )
            self.overlapped |= any(statuses[lane] is not Status.DONE for lane in left)
            # What an actor has set going, such as two webhooks, is serial only in its own order.
            earlier = range(choice.lane % width + width, choice.lane, width)
            self.overlapped |= any(lane in lanes for lane in earlier)
        if choice.fault == LATE_REPLY:
            self.holds_a_reply = True
            self.leave_model()  # to the services it is an order like any other
        self._event = self._model.find(self._state, choice) if self._model else None
        return choice

    def record(self, choice: Choice, effect: Effect | None) -> None:
        """The effect is None if the run got stuck in this step."""
        self.choices.append(choice)
        if effect:
            self.effects.append(effect)
            self._behind[choice.lane] = effect.behind
            for lane, _, _ in effect.others:
                self._behind.pop(lane, None)
        model, event = self._model, self._event
        if not model or not effect:
            return
        self._moves[choice.lane] += 1
        if choice.lane < len(self._twins) and self._moves[choice.lane] == 2:
            first = self._first_values.setdefault(self._twins[choice.lane], effect.values)
            self.twins_differ |= model.exhaustive and not choice.fault and first != effect.values
        if event and event.effect.signature == effect.signature:
            self.answers_differ |= event.effect.answer != effect.answer
        if event is None:
            event = model.learn(self._state, choice, effect)
        elif _outline(effect, model) != _outline(event.effect, model):
            self.departure = Departure(len(self.choices) - 1, choice.lane, event.effect, effect)
            return self.leave_model()
        elif event.lane != choice.lane and event.effect.values != effect.values:
            self.twins_differ = True
        self._state = model.after(self._state, choice.lane, event)

    def leave_model(self) -> None:
        """From here on the run teaches nothing."""
        self._model = self._event = None

    def _stand_in(self, lane: int, lanes: list[int], statuses: Sequence[Status]) -> int | None:
        """A stored schedule may give an actor's later work to a lane that has ended."""
        width = len(self._kin)
        if self._model or (lane < len(statuses) and statuses[lane] is not Status.DONE):
            return None
        return next((other for other in lanes if other % width == lane % width), None)


def _outline(effect: Effect, model: Model) -> object:
    if model.pruning is Pruning.FULL:
        others: object = sorted(status for _, status, _ in effect.others)
    else:
        others = [(lane, status) for lane, status, _ in effect.others]
    return effect.signature, effect.status, others, None if model.exhaustive else effect.answer
