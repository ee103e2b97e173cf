"""Makes one ordered run, judges it, and confirms a failure before reporting it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_publishrace.engine.budget import Spent
from pytest_publishrace.engine.failures import Failure
from pytest_publishrace.engine.footprint import NOTHING
from pytest_publishrace.engine.habits import Splits
from pytest_publishrace.engine.scheduler import Scheduler
from pytest_publishrace.engine.search.guide import Guide
from pytest_publishrace.engine.search.model import Choice, Model
from pytest_publishrace.engine.search.schedule import Schedule, digest_of
from pytest_publishrace.engine.service import Stuck
from pytest_publishrace.engine.setting import Setting
from pytest_publishrace.engine.settling import Settling
from pytest_publishrace.engine.table import printable_lines, table
from pytest_publishrace.engine.timeline import Run
from pytest_publishrace.engine.verdict import Note, Report, Stop, plural
from pytest_publishrace.errors import Inconclusive, RaceFound, SerialFailure, Unrepeatable

Check = Callable[[Run], Any]
NO_SQL = (
    "No SQL reached the proxy, so nothing was raced. The actors must connect with race_db.dsn: "
    "look for settings that were read before the test, a mocked database, or race_db.execute."
)
MOST_TRIES_BY_CHANCE = 40


@dataclass
class Attempt:
    """A run, and how it came about."""

    run: Run
    guide: Guide
    failure: Failure | None
    digest: str
    ticks: Sequence[int]
    splits: Splits
    taught: bool
    """It taught something about the application, so it may not have been the planned order."""
    spoiled: str
    """The step after which a timeout fired only because others were held."""
    left_to_chance: bool
    waited: float
    """Seconds of the application's timers between its steps."""

    @property
    def is_serial(self) -> bool:
        return not self.guide.overlapped and not self.run.fault


class Runs:
    def __init__(self, setting: Setting, check: Check | None) -> None:
        self.setting, self.check = setting, check
        self.report = Report(actors=len(setting.actors))
        self.ticks: Sequence[int] = ()
        """The pollers that have a lane."""
        self.splits: Splits | None = None
        """Those of a schedule that is being replayed."""
        self._known_splits: dict[int, int] = {}
        self.touched = NOTHING
        self.steps = 0

    @property
    def spent(self) -> Spent:
        return Spent(self.report.schedules, self.steps, self.setting.traffic.waited)

    def make(
        self,
        plan: Iterable[Choice],
        model: Model | None = None,
        thorough: bool = False,
        audited: bool = False,
        splits: Splits | None = None,
    ) -> Attempt:
        """If `thorough`, timers are waited for at the end even where that has been in vain.

        A plan that an earlier run made needs that run's `splits`.
        """
        setting, habits = self.setting, self.setting.habits
        splits = self.splits if splits is None else splits
        habits.known_splits = self._known_splits if splits is None else None
        habits.splits = dict(self._known_splits) if splits is None else splits
        guide = self.guide = Guide(plan, setting.groups_with(self.ticks), model)
        with setting.undone():
            lessons = habits.lessons
            habits.left_to_chance = habits.has_reconsidered = False
            with setting.running(audited):
                scheduler = Scheduler(setting, self.ticks)
                run, settling = scheduler.run, scheduler.settling
                try:
                    waited = setting.traffic.waited
                    scheduler.play(guide)
                    waited = setting.traffic.waited - waited
                    finish(setting, settling, run, thorough)
                except Stuck as stuck:
                    run.stuck = setting.describe_stuck(str(stuck), scheduler.doing)
                setting.collect(run)
            if habits.has_reconsidered:  # the rest of that run was no better a guide
                habits.reconsider()
            self.report.schedules += 1
            self.steps += len(guide.choices)
            self.touched = self.touched.union(scheduler.touched)
            if not setting.has_seen_work and not run.errors and not run.stuck:
                raise Inconclusive(NO_SQL)
            failure = None if settling.spoiled else setting.judge(run, self.check)
        is_parallel = len(scheduler.machine.lanes) > len(scheduler.machine.mains)
        by_chance = habits.left_to_chance or setting.chance or is_parallel
        digest, taught = (
            digest_of(scheduler.digests[: len(guide.effects)]),
            habits.lessons != lessons,
        )
        how = taught, settling.spoiled, by_chance, waited
        return Attempt(run, guide, failure, digest, self.ticks, habits.splits, *how)

    def repeat(self, failed: Attempt) -> Attempt | None:
        """The same order again, if it fails again in the same way."""
        assert failed.failure
        habits = self.setting.habits
        timeout, limit = habits.timeout, habits.limit
        if failed.failure.kind == "stuck":  # the full wait has been seen once
            habits.timeout, habits.limit = min(timeout, 0.25), min(limit, 1.5)
        try:
            for _ in range(MOST_TRIES_BY_CHANCE):
                again = self.make(failed.guide.choices, thorough=True, splits=failed.splits)
                if again.failure and again.failure.kind == failed.failure.kind:
                    again.failure = failed.failure if again.run.stuck else again.failure
                    # Another exception is the wreckage of the first, which is the one to show.
                    same = type(again.failure.cause) is type(failed.failure.cause)
                    return again if same else failed
                if again.taught or not (again.left_to_chance or again.spoiled):
                    break
        finally:
            habits.timeout, habits.limit = timeout, limit
        return None

    def found(self, attempt: Attempt, repeated: bool = True, hint: str = "") -> RaceFound:
        assert attempt.failure
        kind: type[RaceFound] = RaceFound
        switches, fault = attempt.guide.switches, attempt.run.fault
        causes = [plural(switches, "forced switch")] * bool(switches)
        causes += [f"the fault {fault.kind!r}"] if fault else []
        headline = f"Race found with {' and '.join(causes) or 'no forced switch'}."
        if not repeated:
            kind = Unrepeatable
            headline = (
                "This failure did not repeat when its order was replayed. Something other than the "
                "order decides it: randomness, the clock, or state that `reset=` should put back."
            )
        elif attempt.is_serial:
            kind = SerialFailure
            headline = "Not a race: this fails even when the actors run one after another."
        self.report.stop, self.report.detail = Stop.FAILED, headline
        self.report.remarks += [
            r for r in self.setting.habits.remarks if r.kind is Note.UNCOMMITTED
        ]
        parts = [headline, hint, printable_lines(attempt.failure.text), table(attempt.run)]
        schedule = str(self._schedule_of(attempt))
        found = kind("\n\n".join(filter(None, parts)), schedule, attempt.run, self.report)
        found.__cause__ = attempt.failure.cause if attempt.failure.kind == "check" else None
        return found

    def _schedule_of(self, attempt: Attempt) -> Schedule:
        setting, choices = self.setting, tuple(attempt.guide.choices)
        unordered = frozenset(setting.background.openers), frozenset(setting.habits.housekeeping)
        splits = {signature: points for signature, points in attempt.splits.items() if points}
        ticks = tuple(attempt.ticks)
        return Schedule(len(setting.actors), choices, attempt.digest, *unordered, ticks, splits)


def finish(setting: Setting, settling: Settling, run: Run, thorough: bool) -> None:
    """Wait for work on its way, unless that has been in vain after these steps."""
    quiet, background = setting.shared.quiet, setting.background
    sites = {step.operation.course for step in run.steps if step.kind != "resume"} | {None}
    doubtful = sites if background.pollers else settling.unproven & sites
    thorough = thorough or not doubtful <= quiet or setting.patience.has_missed_work
    if not (thorough or background.signatures):
        return
    timers = settling.passed_over.values()
    began = min((since for since, _ in timers), default=setting.shared.activity.now())
    known = set(background.openers)
    late = setting.drain.outlast(settling.movers, thorough)
    if background.openers != known:
        setting.habits.reconsider()
    elif late is None:
        quiet |= set() if background.has_had_work else sites
    elif not setting.patience.came_late(late - began):
        setting.patience.has_missed_work = True
