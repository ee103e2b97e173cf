"""Runs the search's plans until a failure, the end of the search, or the end of the budget."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from pytest_publishrace.engine.budget import Budget
from pytest_publishrace.engine.departures import LEAD, Departures
from pytest_publishrace.engine.habits import Splits
from pytest_publishrace.engine.proof import Proof
from pytest_publishrace.engine.replay import learn_rivals, replay
from pytest_publishrace.engine.runs import MOST_TRIES_BY_CHANCE, Attempt, Runs
from pytest_publishrace.engine.search.model import Model, Plan, Pruning
from pytest_publishrace.engine.search.schedule import Schedule
from pytest_publishrace.engine.search.shards import Share
from pytest_publishrace.engine.search.walk import Impossible, Plans, Search
from pytest_publishrace.engine.verdict import Assumption, Note, Remark, Report, Stop, plural
from pytest_publishrace.errors import Inconclusive

MOST_FRESH_STARTS = 60
MOST_TRIES_AFTER_A_TIMEOUT = 4
MOST_TICKS, SECONDS_FOR_TICKS = 3, 30
"""Each run with a lane for a poller waits for its timer."""
_STATE_LEAKS = (
    "The same order passed at first, so something is kept from one run to the next. "
    "Put it back with `reset=`."
)


class _Course(Enum):
    FOLLOWED = auto()
    IMPOSSIBLE = auto()
    OUTDATED = auto()
    """Something was learned, so the model no longer stands."""


class Exploration:
    def __init__(
        self,
        runs: Runs,
        budget: Budget,
        faults: Sequence[str],
        share: Share | None,
        on_progress: Callable[[Report], None],
    ) -> None:
        self._runs, self._budget, self._faults = runs, budget, faults
        self._share, self._on_progress = share, on_progress
        self._report, self._setting, self._habits = runs.report, runs.setting, runs.setting.habits
        self._departures, self._proof = Departures(runs.setting), Proof(runs.setting)
        self._habits.faults = faults
        self._comparison = None
        if runs.check is None:
            from pytest_publishrace.engine.serial.comparison import Comparison

            runs.check = self._comparison = Comparison(runs)
        self._suspect: Attempt | None = None
        self._first: Attempt | None = None
        """The first serial run of the present search."""
        self._first_plan: Plan | None = None
        self._first_splits: Splits = {}
        self._unrun: list[Remark] = []
        self._audits = 2 * len(runs.setting.actors)

    def replay(self, schedule: Schedule) -> bool:
        __tracebackhide__ = True
        self._runs.splits = schedule.splits
        if self._comparison:
            self._setting.stored_background = schedule.background
            model = Model(self._setting.groups, Pruning.TWIN_STARTS)
            for plan in Search(model).serial_plans():
                if self._runs.make(plan, model).guide.departure:
                    break
            self._comparison.repeat_serial_orders()
        fits = replay(self._runs, schedule)
        self._runs.splits = None
        return fits

    def try_first(self, schedule: Schedule) -> None:
        """Raise the last failure if it is still there. If not, the search owes it nothing."""
        __tracebackhide__ = True
        if self._comparison or schedule.background or schedule.housekeeping:
            return
        attempt = self._runs.make(schedule.choices, splits=schedule.splits)
        self._observe(attempt)
        if attempt.failure and attempt.digest == schedule.digest:
            self._first_plan = []
            self._confirm(attempt)
        elif attempt.failure:
            self._suspect = attempt

    def run(self) -> Report:
        __tracebackhide__ = True
        try:
            search = self._search(self._budget)
            self._report.stop = Stop.EXHAUSTED if search.exhausted else Stop.BUDGET
            self._report.switches = search.switches
            if self._departures.any:
                self._proof.refuse_vanished_writes()
            if not search.exhausted and search.switches < 1:
                raise Inconclusive(
                    f"The budget of {plural(self._report.schedules, 'run')} ended before every "
                    "order with one forced switch was tried, so a pass would prove little. "
                    "Raise `budget=`, or race fewer or shorter actors."
                )
            self._conclude()
        except Inconclusive:
            self._settle_suspect()
            raise
        self._settle_suspect()
        return self._report

    def _conclude(self) -> None:
        __tracebackhide__ = True
        remarks, unpruned = list(self._unrun), self._habits.unpruned_because
        remarks += self._order_background()
        remarks += self._proof.remarks(bool(self._faults))
        remarks += [Remark(Note.FAULTS, ", ".join(self._faults))] * bool(self._faults)
        remarks += [Remark(Note.UNPRUNED, unpruned)] * bool(unpruned)
        self._report.remarks += dict.fromkeys(remarks)

    def _order_background(self) -> list[Remark]:
        """Search again, with a lane for each poller that touches what the actors do."""
        __tracebackhide__ = True
        background, runs = self._setting.background, self._runs
        conflicting = [s for s in background.conflicts(runs.touched) if s not in background.named]
        if not conflicting:
            return [Remark(Note.BACKGROUND)] * bool(background.unordered.keys() - background.named)
        ticks = [s for s in conflicting for _ in range(background.pollers[s])][:MOST_TICKS]
        ordered: set[int] = set()
        if ticks and self._report.stop is Stop.EXHAUSTED:
            affordable = int(SECONDS_FOR_TICKS / max(background.period, 0.001))
            runs.ticks, self._unrun, self._faults, self._share = ticks, [], (), None
            with suppress(Inconclusive):
                most = min(self._budget.runs, self._report.schedules + affordable)
                search = self._search(replace(self._budget, runs=most))
                if search.exhausted and not self._unrun:
                    ordered = {s for s in ticks if ticks.count(s) == background.pollers[s]}
        kinds = {s: Note.TICKS if s in ordered else Assumption.BACKGROUND for s in conflicting}
        return [Remark(kind, background.unordered[s].text) for s, kind in kinds.items()]

    def _settle_suspect(self) -> None:
        __tracebackhide__ = True
        if self._suspect:
            self._runs.ticks = self._suspect.ticks
            self._confirm(self._suspect, last_chance=True)

    def _search(self, budget: Budget) -> Search:
        __tracebackhide__ = True
        habits, ticks = self._habits, self._runs.ticks
        for _ in range(MOST_FRESH_STARTS):
            if self._share:
                self._share.forget()
            if not ticks:
                self._proof.begin_again()
                self._setting.background.unordered.clear()
            self._first, self._unrun = None, []
            model = Model(self._setting.groups_with(ticks), habits.pruning, habits.twins_differ)
            search = Search(model, self._faults, self._share, self._spare_steps)
            if self._follow_all(search.pruned_plans() if ticks else search.plans(), search, budget):
                return search
        raise Inconclusive(
            f"{LEAD} It kept waiting or working in new ways. race.burst needs no repeatable order."
        )

    def _follow_all(self, plans: Plans, search: Search, budget: Budget) -> bool:
        """Say whether the model stood to the end."""
        __tracebackhide__ = True
        course = _Course.FOLLOWED
        with suppress(StopIteration):
            while course is not _Course.OUTDATED:
                plan = next(plans) if course is _Course.FOLLOWED else plans.throw(Impossible())
                if not self._runs.ticks:
                    self._report.switches = search.switches
                spent = self._runs.spent
                spent.runs += bool(self._first)  # which is made once more
                if budget.has_ended(spent, search.switches):
                    break
                course = self._follow(plan, search.model)
        if course is not _Course.OUTDATED and (first := self._first):
            # An application that has switched itself off meanwhile shows it here.
            course = self._follow(first.guide.choices, search.model)
        return course is not _Course.OUTDATED

    def _follow(self, plan: Plan, model: Model) -> _Course:
        __tracebackhide__ = True
        runs, habits, departures = self._runs, self._habits, self._departures
        timeouts = 0
        for tries in range(MOST_TRIES_BY_CHANCE):
            lessons = habits.lessons
            attempt = runs.make(plan, model, audited=self._audits > 0)
            guide = attempt.guide
            self._observe(attempt)
            off_plan = attempt.taught or guide.departure
            if attempt.failure and off_plan and not (attempt.run.stuck or attempt.is_serial):
                self._suspect = self._suspect or attempt  # a simpler order may fail too
            elif attempt.failure:
                self._confirm(attempt)
            if guide.twins_differ:
                habits.learn_that_twins_differ()
            learn_rivals(runs, attempt)
            if habits.lessons != lessons:
                return _Course.OUTDATED
            detour = guide.detour and not guide.holds_a_reply
            if attempt.spoiled:
                if (timeouts := timeouts + 1) == MOST_TRIES_AFTER_A_TIMEOUT:
                    return self._skip(Assumption.TIMEOUT, attempt.spoiled)
            elif not guide.departure and not detour and not attempt.run.stuck:
                self._note_serial(attempt)
                return _Course.FOLLOWED
            elif not departures.is_chance(attempt, tries):
                departures.learn_from(attempt)
                return _Course.OUTDATED
        departures.any = True
        return self._skip(Assumption.CHANCE, departures.text_of(attempt))

    def _spare_steps(self) -> int:
        first = self._first
        return self._budget.spare_steps(len(first.guide.choices), first.waited) if first else 0

    def _skip(self, why: Assumption, step: str) -> _Course:
        self._unrun += [Remark(why, step)] * all(remark.kind is not why for remark in self._unrun)
        return _Course.IMPOSSIBLE

    def _observe(self, attempt: Attempt) -> None:
        self._audits -= 1
        self._departures.observe(attempt)
        self._proof.observe(attempt.run, attempt)
        self._on_progress(self._report)

    def _note_serial(self, attempt: Attempt) -> None:
        if self._first_plan is None and attempt.is_serial and not attempt.failure:
            self._first_plan, self._first_splits = attempt.guide.choices, attempt.splits
        if not self._first:
            self._first = attempt
        elif attempt.guide.choices == self._first.guide.choices:
            self._proof.compare(self._first.run, attempt.run)

    def _confirm(self, attempt: Attempt, last_chance: bool = False) -> None:
        __tracebackhide__ = True
        runs, lessons = self._runs, self._habits.lessons
        comparison = (
            self._comparison if attempt.failure and attempt.failure.kind == "check" else None
        )
        if comparison:
            comparison.begin_to_confirm()
        again = runs.repeat(attempt)
        if comparison and comparison.was_only_noise():
            return
        if again is None:
            has_learned = attempt.taught or self._habits.lessons != lessons
            if has_learned and (last_chance or self._habits.lessons != lessons):
                return  # it was not waited for as it is now
            if last_chance or not (attempt.taught or attempt.guide.departure):
                raise runs.found(attempt, repeated=False)
            self._suspect = self._suspect or attempt
            return
        if self._first_plan is not None:
            ticks, runs.ticks = runs.ticks, ()
            control = runs.make(self._first_plan, thorough=True, splits=self._first_splits)
            if control.failure and control.is_serial:
                raise runs.found(control, hint=_STATE_LEAKS if self._first_plan else "")
            runs.ticks = ticks
        raise runs.found(again)
