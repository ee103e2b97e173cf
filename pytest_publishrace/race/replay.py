"""Runs one stored order."""

from pytest_publishrace.race.search.model import Status
from pytest_publishrace.race.search.schedule import Schedule
from pytest_publishrace.race.table import printable
from pytest_publishrace.race.trials import Trial, Trials

MOST_WARM_UPS = 8


def replay(trials: Trials, schedule: Schedule) -> bool:
    """Raise its failure, if any. Otherwise say whether the schedule still tests this code."""
    __tracebackhide__ = True
    trials.arena.background |= schedule.background
    trials.arena.traffic.housekeeping |= schedule.housekeeping
    digests = []
    for _ in range(MOST_WARM_UPS):
        trial = trials.make(schedule.choices)
        fits = trial.digest == schedule.digest and not trial.guide.detour
        if trial.failure and (fits or trial.run.stuck or trial.digest in digests):
            raise trials.found(trial)
        # A cold application asks things that a warm one does not.
        if fits or (trial.digest in digests and not trial.taught and not trial.left_to_chance):
            break
        digests.append(trial.digest)
    if trial.failure:
        raise trials.found(trial)
    block = _block(trial)
    if fits:
        trials.report.verdict = "replayed: the same statements ran in the same order, and passed"
    elif block:
        trials.report.verdict = f"replayed and passed: the order now blocks {block}"
    else:
        trials.report.notes.append(
            f"the schedule {schedule} no longer fits the code, which now runs other statements"
        )
    return fits or bool(block)


def _block(trial: Trial) -> str:
    for number, step in enumerate(trial.run.steps, 1):
        if step.waits_for:
            return (
                f"at step {number}, where {step.actor}'s {printable(step.text)[:80]} {step.outcome}"
            )
    detour = trial.guide.detour
    if detour and detour.status is Status.STALLED:
        return f"where {trial.run.names[detour.lane]} waits outside the database"
    return ""
