"""Makes one ordered run, judges it, and confirms a failure before reporting it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pytest_publishrace.errors import Inconclusive, RaceFound, SerialFailure, Unrepeatable
from pytest_publishrace.race.failures import Failure
from pytest_publishrace.race.report import Report, plural
from pytest_publishrace.race.runtime.actors import Actor, twin_groups
from pytest_publishrace.race.runtime.arena import Arena
from pytest_publishrace.race.scheduler.habits import Habits
from pytest_publishrace.race.scheduler.lanes import Stuck
from pytest_publishrace.race.scheduler.stage import Stage
from pytest_publishrace.race.search.guide import Guide
from pytest_publishrace.race.search.model import Choice, Model, Pruning
from pytest_publishrace.race.search.schedule import Schedule, digest_of
from pytest_publishrace.race.table import printable_lines, table
from pytest_publishrace.race.timeline import Run

Check = Callable[[Run], Any]
NO_SQL = (
    "No SQL reached the proxy, so nothing was raced. The actors must connect with race_db.dsn: "
    "look for settings that were read before the test, a mocked database, or race_db.execute."
)


@dataclass
class Trial:
    run: Run
    guide: Guide
    failure: Failure | None
    taught: bool
    """It taught something about the application, so it may not have been the planned order."""
    left_to_chance: bool

    @property
    def is_serial(self) -> bool:
        return not self.guide.overlapped and not self.run.fault

    @property
    def digest(self) -> str:
        return digest_of(effect.signature for effect in self.guide.effects)


class Trials:
    def __init__(
        self, arena: Arena, check: Check | None, on_freeze: Callable[[], Any], prune: bool
    ) -> None:
        self.arena, self.check, self._on_freeze = arena, check, on_freeze
        self.groups = twin_groups([actor.work for actor in arena.traffic.actors])
        self.habits = Habits(Pruning.FULL if prune else Pruning.NONE)
        self.habits.background = arena.background
        self.report = Report()
        self.active: set[str] = set()
        self.saw_sql = self.interleaved = False

    def make(self, plan: Iterable[Choice], model: Model | None = None) -> Trial:
        arena, habits = self.arena, self.habits
        guide = Guide(plan, model.twins if model else range(len(self.groups)), model)
        self.guide = guide
        with arena.trial():
            lessons, background = habits.lessons, len(arena.background)
            with arena.running():
                stage = Stage(arena, habits, self.groups, self._on_freeze)
                run = stage.recorder.run
                try:
                    stage.play(guide)
                    self._drain(stage)
                except Stuck as stuck:
                    run.stuck = arena.describe_stuck(str(stuck), lambda a: _doing(stage, a))
                arena.collect(run)
            if len(arena.background) > background and lessons == habits.lessons:
                habits.relearn()
            self.report.schedules += 1
            self.interleaved = self.interleaved or guide.interleaved
            self.active.update(step.actor for step in run.steps)
            self.saw_sql = self.saw_sql or any(step.request for step in run.steps)
            if not self.saw_sql and not run.errors and not run.stuck and not run.fault:
                raise Inconclusive(NO_SQL)
            failure = arena.judge(run, self.check)
        return Trial(run, guide, failure, habits.lessons != lessons, stage.waits.left_to_chance)

    def repeat(self, failed: Trial) -> Trial | None:
        """The same order again, if it fails again in the same way."""
        assert failed.failure
        arena, timeout, limit = self.arena, self.arena.timeout, self.arena.limit
        if failed.failure.kind == "stuck":  # the full wait has been seen once
            arena.timeout, arena.limit = min(timeout, 0.25), min(limit, 1.5)
        try:
            for _ in range(20):
                again = self.make(failed.guide.choices)
                if again.failure and again.failure.kind == failed.failure.kind:
                    again.failure = failed.failure if again.run.stuck else again.failure
                    # Another exception is the wreckage of the first, which is the one to show.
                    same = type(again.failure.cause) is type(failed.failure.cause)
                    return again if same else failed
                if not again.left_to_chance:
                    break
        finally:
            arena.timeout, arena.limit = timeout, limit
        return None

    def require_two_at_work(self) -> None:
        names = [actor.name for actor in self.arena.traffic.actors]
        groups = dict(zip(names, self.groups, strict=True))
        working = {groups[name] for name in self.active}
        silent = [name for name in names if groups[name] not in working]
        if len(names) - len(silent) < 2 and not self.arena.actors_used_race_db:
            raise Inconclusive(
                f"No SQL reached the proxy from actor {', '.join(silent)}, so nothing was raced. "
                "Every actor must connect with race_db.dsn."
            )

    def schedule_of(self, trial: Trial) -> str:
        unscheduled = map(frozenset, (self.arena.background, self.arena.traffic.housekeeping))
        return str(
            Schedule(len(self.groups), tuple(trial.guide.choices), trial.digest, *unscheduled)
        )

    def found(self, trial: Trial, repeated: bool = True, hint: str = "") -> RaceFound:
        assert trial.failure
        kind: type[RaceFound] = RaceFound
        causes = [plural(trial.guide.switches, "forced switch")] * bool(trial.guide.switches)
        causes += [f"the fault {trial.run.fault.kind!r}"] if trial.run.fault else []
        headline = f"Race found with {' and '.join(causes) or 'no forced switch'}."
        if not repeated:
            kind = Unrepeatable
            headline = (
                "This failure did not repeat when its order was replayed. Something other than the "
                "order decides it: randomness, the clock, or state that `reset=` should put back."
            )
        elif trial.is_serial:
            kind = SerialFailure
            headline = "Not a race: this fails even when the actors run one after another."
        self.report.verdict = headline
        hint = " ".join([hint, *(f"Note: {caveat}." for caveat in self.arena.caveats)]).strip()
        text = "\n\n".join(
            filter(None, [headline, hint, printable_lines(trial.failure.text), table(trial.run)])
        )
        found = kind(text, self.schedule_of(trial), trial.run, self.report)
        found.__cause__ = trial.failure.cause if trial.failure.kind == "check" else None
        return found

    def _drain(self, stage: Stage) -> None:
        settling = stage.settling
        if settling.pass_background(builds_too=True) or self.arena.background:
            self.arena.draining.after_a_run(settling.helpers)


def _doing(stage: Stage, actor: Actor) -> str:
    for lane in stage.lanes:
        if lane.actor is actor and lane.blockers:
            return f"waits for a lock held by {stage.recorder.holders_of(lane)}"
        if lane.actor is actor and (lane.ticket or lane.link):
            return "is at"
    return "has not returned, and sends no statement"
