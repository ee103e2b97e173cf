"""The check that is used when the user gives none: some serial order must have the same outcome."""

from collections.abc import Sequence
from itertools import groupby

from pytest_publishrace.engine.habits import Splits
from pytest_publishrace.engine.runs import Runs
from pytest_publishrace.engine.search.model import Choice
from pytest_publishrace.engine.serial.difference import Outcome, difference, outcome_of
from pytest_publishrace.engine.timeline import Run


class Comparison:
    def __init__(self, runs: Runs) -> None:
        self._runs, setting = runs, runs.setting
        self._serial: dict[str, Outcome] = {}
        self._repeats: dict[str, Outcome] = {}
        self._plans: dict[str, tuple[Sequence[int], list[Choice], Splits]] = {}
        self._doubted: list[Outcome] = []
        """Runs of the order that is being confirmed."""
        self._twins = [
            [setting.names[actor] for actor, its in enumerate(setting.groups) if its == group]
            for group in set(setting.groups)
        ]

    def __call__(self, run: Run) -> None:
        guide, setting, ticks = self._runs.guide, self._runs.setting, self._runs.ticks
        calls = [step.operation.call_name for step in run.steps if step.operation.call_name]
        changes = {name: rows for s in setting.services for name, rows in s.changes().items()}
        results = dict(zip(run.names, run.results, strict=True))
        outcome = outcome_of(results, changes, calls, self._twins)
        if guide.switches == 0:
            lanes = (lane for lane, _ in groupby(choice.lane for choice in guide.choices))
            width = len(run.names) + len(ticks)
            label = ", then ".join(setting.names[lane % width] for lane in lanes)
            (self._repeats if label in self._serial else self._serial)[label] = outcome
            self._plans[label] = ticks, list(guide.choices), setting.habits.splits
        elif text := difference(outcome, self._serial, self._repeats):
            self._doubted.append(outcome)
            raise AssertionError(text)

    def repeat_serial_orders(self) -> None:
        """What differs between two runs of one order is random, and is left out from now on."""
        ticks = self._runs.ticks
        for label in list(self._serial):
            self._runs.ticks, plan, splits = self._plans[label]
            self._runs.make(plan, splits=splits)
        self._runs.ticks = ticks

    def begin_to_confirm(self) -> None:
        del self._doubted[:-1]
        self.repeat_serial_orders()

    def was_only_noise(self) -> bool:
        """With serial runs before and after the doubted ones, even a coarse clock shows."""
        if len(self._doubted) > 1:
            self.repeat_serial_orders()
        twice = [(self._doubted[0], self._doubted[-1])] if self._doubted else []
        return not any(difference(o, self._serial, self._repeats, twice) for o in self._doubted)
