"""The check that is used when the user gives none: some serial order must have the same outcome."""

from itertools import groupby

from pytest_publishrace.race.search.model import Choice
from pytest_publishrace.race.serial.difference import Outcome, difference, outcome_of
from pytest_publishrace.race.timeline import Run
from pytest_publishrace.race.trials import Trials


class Comparison:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._serial: dict[str, Outcome] = {}
        self._repeats: dict[str, Outcome] = {}
        self._plans: dict[str, list[Choice]] = {}
        self._doubted: Outcome | None = None
        names = [actor.name for actor in trials.arena.traffic.actors]
        self._twins = [
            [name for name, its in zip(names, trials.groups, strict=True) if its == group]
            for group in set(trials.groups)
        ]

    def __call__(self, run: Run) -> None:
        guide = self._trials.guide
        calls = [(s.call.service, s.call.action) for s in run.steps if s.call]
        results = dict(zip(run.names, run.results, strict=True))
        outcome = outcome_of(results, self._trials.arena.snapshot.changes(), calls, self._twins)
        if guide.switches == 0:
            label = ", then ".join(
                run.names[lane % len(run.names)]
                for lane, _ in groupby(choice.lane for choice in guide.choices)
            )
            (self._repeats if label in self._serial else self._serial)[label] = outcome
            self._plans[label] = list(guide.choices)
        elif text := difference(outcome, self._serial, self._repeats):
            self._doubted = self._doubted or outcome
            raise AssertionError(text)

    def repeat_serial_orders(self) -> None:
        """What differs between two runs of one order is random, and is left out from now on."""
        for label in self._serial.keys() - self._repeats.keys():
            self._trials.make(self._plans[label])

    def was_only_random(self) -> bool:
        doubted, self._doubted = self._doubted, None
        return doubted is not None and not difference(doubted, self._serial, self._repeats)
