"""Runs the search's plans until a failure, the end of the search, or the end of the budget."""

from collections.abc import Callable, Sequence

from pytest_publishrace.errors import Inconclusive
from pytest_publishrace.race.departures import Departures
from pytest_publishrace.race.replay import replay
from pytest_publishrace.race.report import Report, plural
from pytest_publishrace.race.search.model import Model, Plan, Pruning
from pytest_publishrace.race.search.schedule import Schedule
from pytest_publishrace.race.search.shards import Share
from pytest_publishrace.race.search.walk import Search
from pytest_publishrace.race.trials import Trial, Trials

MOST_FRESH_STARTS = 60
_STATE_LEAKS = (
    "The same order passed at first, so something is kept from one run to the next. "
    "Put it back with `reset=`."
)


class Exploration:
    def __init__(
        self,
        trials: Trials,
        budget: int,
        faults: Sequence[str],
        share: Share | None,
        on_progress: Callable[[Report], None],
    ) -> None:
        self._trials, self._budget, self._faults = trials, budget, faults
        self._share, self._on_progress = share, on_progress
        self._report = trials.report
        self._departures = Departures(trials)
        self._comparison = None
        if trials.check is None:
            from pytest_publishrace.race.serial.comparison import Comparison

            trials.check = self._comparison = Comparison(trials)
        self._suspect: Trial | None = None
        self._first_plan: Plan | None = None

    def replay(self, schedule: Schedule) -> bool:
        __tracebackhide__ = True
        if self._comparison:
            model = Model(self._trials.groups, Pruning.TWIN_STARTS)
            for plan in Search(model).serial_plans():
                if self._trials.make(plan, model).guide.departure:
                    break
            self._comparison.repeat_serial_orders()
        return replay(self._trials, schedule)

    def try_first(self, schedule: Schedule) -> None:
        """Raise the last failure if it is still there. If not, the search owes it nothing."""
        __tracebackhide__ = True
        if self._comparison or schedule.background or schedule.housekeeping:
            return
        trial = self._trials.make(schedule.choices)
        self._departures.observe(trial)
        if trial.failure and trial.digest == schedule.digest:
            self._first_plan = []
            self._confirm(trial)
        elif trial.failure:
            self._suspect = trial

    def run(self) -> Report:
        __tracebackhide__ = True
        try:
            report = self._search()
        except Inconclusive:
            self._settle_suspect()
            raise
        self._settle_suspect()
        return report

    def _settle_suspect(self) -> None:
        __tracebackhide__ = True
        if self._suspect:
            self._confirm(self._suspect, last_chance=True)

    def _search(self) -> Report:
        __tracebackhide__ = True
        for _ in range(MOST_FRESH_STARTS):
            if self._share:
                self._share.forget()
            habits = self._trials.habits
            self._trials.active.clear()
            model = Model(self._trials.groups, habits.pruning, habits.twins_differ)
            search = Search(model, self._faults, self._share)
            for plan in search.plans():
                self._report.switches = search.switches
                if self._report.schedules >= self._budget:
                    return self._conclude(complete=False)
                if not self._follow(plan, model):
                    break
            else:
                self._report.switches = search.switches
                return self._conclude(complete=True)
        raise Inconclusive(
            "The application would not follow the planned orders: it kept waiting or working in "
            "new ways. race.burst needs no repeatable order."
        )

    def _follow(self, plan: Plan, model: Model) -> bool:
        """Run the plan, and say whether the model still stands."""
        __tracebackhide__ = True
        trials, departures = self._trials, self._departures
        while True:
            lessons = trials.habits.lessons
            trial = trials.make(plan, model)
            departures.observe(trial)
            self._on_progress(self._report)
            off_plan = trial.taught or trial.guide.departure
            if trial.failure and off_plan and not (trial.run.stuck or trial.is_serial):
                self._suspect = self._suspect or trial  # a simpler order may fail too
            elif trial.failure:
                self._confirm(trial)
            elif self._first_plan is None and trial.is_serial:
                self._first_plan = trial.guide.choices
            if trial.guide.twins_differ:
                trials.habits.learn_that_twins_differ()
            if trials.habits.lessons != lessons:
                return False
            if not trial.guide.departure and not trial.guide.detour and not trial.run.stuck:
                return True
            if not departures.may_try_again(trial):
                departures.learn_from(trial)
                return False

    def _confirm(self, trial: Trial, last_chance: bool = False) -> None:
        __tracebackhide__ = True
        trials = self._trials
        compared = self._comparison and trial.failure and trial.failure.kind == "check"
        if self._comparison and compared:
            self._comparison.repeat_serial_orders()
        again = trials.repeat(trial)
        if again is None:
            if compared and self._comparison and self._comparison.was_only_random():
                return
            if last_chance or not (trial.taught or trial.guide.departure):
                raise trials.found(trial, repeated=False)
            self._suspect = self._suspect or trial
            return
        if self._first_plan is not None:
            control = trials.make(self._first_plan)
            if control.failure and control.is_serial:
                raise trials.found(control, hint=_STATE_LEAKS if self._first_plan else "")
        raise trials.found(again)

    def _conclude(self, complete: bool) -> Report:
        __tracebackhide__ = True
        trials, report = self._trials, self._report
        self._departures.refuse_vanished_writes()
        runs = plural(report.schedules, "run")
        if not complete and (report.switches or 0) < 1:
            raise Inconclusive(
                f"The budget of {runs} ended before every order with one forced switch was tried, "
                "so a pass would prove little. Raise `budget=`, or race fewer or shorter actors."
            )
        trials.require_two_at_work()
        report.complete = complete
        if complete:
            report.verdict = f"every order tried, in {runs}"
        else:
            switches = plural(report.switches or 0, "forced switch")
            report.verdict = f"every order with up to {switches} tried; the budget of {runs} ended"
        if not trials.interleaved:
            report.notes.append("but the application never let the actors' steps interleave")
        traffic = trials.arena.traffic
        if traffic.monitor.met_a_deferred_trigger:
            report.notes.append("a COMMIT and its deferred triggers were one step")
        if traffic.saw_lock_timeout:
            report.notes.append("lock_timeout was not made to fire")
        if self._faults:
            report.notes.append(f"with the faults {', '.join(self._faults)}")
        if trials.habits.unpruned_because:
            report.notes.append(f"not pruned, as {trials.habits.unpruned_because}")
        if background := len(trials.arena.background):
            report.notes.append(f"{plural(background, 'kind')} of background request not ordered")
        return report
