"""Orders that are run though the model calls them needless, for races through memory. No I/O.

A level is every order with some number of forced switches. It is run whole or not at all, so
that which orders are run depends on the application alone.
"""

from collections.abc import Iterator
from itertools import count

from pytest_publishrace.engine.search.model import LATE_REPLY, Choice, Model, Plan, State


class _TooMany(Exception):
    pass


class Levels:
    def __init__(self, model: Model, steps: int) -> None:
        self._model, self._steps = model, steps
        self._done: set[tuple[int, bool]] = set()

    def plans(self, most_switches: int | None = None) -> Iterator[Plan]:
        """Each level has two halves: its plain orders, and those in which one reply is held."""
        halves = [False, True]
        for switches in count(1):
            if not halves or switches > (most_switches or switches):
                return
            for holds in list(halves):
                if (switches, holds) in self._done:
                    continue
                try:
                    plans = self._level(switches, holds)
                except _TooMany:
                    halves.remove(holds)
                    continue
                self._steps -= sum(map(len, plans))
                self._done.add((switches, holds))
                yield from plans

    def _level(self, switches: int, holds: bool) -> list[Plan]:
        plans, steps, exist = [], 0, False
        for visits, plan in enumerate(self._orders(switches, holds)):
            exist = exist or plan is not None
            if plan and hash(tuple(plan)) not in self._model.ran:
                plans.append(plan)
                steps += len(plan)
            if steps > self._steps or visits > 20 * self._steps:
                raise _TooMany
        if not exist:
            raise _TooMany  # nor has any order more switches
        return plans

    def _orders(self, switches: int, holds: bool) -> Iterator[Plan | None]:
        """Yields None for each place that it passes, so that the caller can stop it."""
        model = self._model
        # The state, the way there, the switches left, whose reply is held, and if one is yet to be
        stack: list[tuple[State, Plan, int, int | None, bool]]
        stack = [(model.start, [], switches, None, holds)]
        while stack:
            state, plan, left, held, must_hold = stack.pop()
            lanes = sorted({*model.enabled(state), *([] if held is None else [held])})
            yield plan if not lanes and not left and not must_hold else None
            last = plan[-1] if plan else None
            for lane in reversed(lanes):
                forced = bool(last and last.lane != lane and last.lane in lanes)
                if forced > left or (last and last.fault and not forced):
                    continue
                if lane == held:
                    stack.append((state, [*plan, Choice(lane)], left - forced, None, False))
                elif event := model.find(state, Choice(lane)):
                    after = model.after(state, lane, event)
                    stack.append((after, [*plan, Choice(lane)], left - forced, held, must_hold))
                    # Otherwise it is the same as holding the operation itself.
                    matters = must_hold and model.matters_to_others(lane, event.footprint)
                    if matters and LATE_REPLY in event.effect.faults:
                        late = [*plan, Choice(lane, LATE_REPLY)]
                        stack.append((after, late, left - forced, lane, False))
                elif not must_hold and left == forced:
                    yield [*plan, Choice(lane)]  # the rest of it is unknown, and unforced
