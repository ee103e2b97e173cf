"""Runs one stored order."""

from pytest_publishrace.engine.runs import Attempt, Runs
from pytest_publishrace.engine.search.model import Choice, Status
from pytest_publishrace.engine.search.schedule import Schedule
from pytest_publishrace.engine.table import printable
from pytest_publishrace.engine.verdict import Note, Remark, Stop

MOST_WARM_UPS = 8


def replay(runs: Runs, schedule: Schedule) -> bool:
    """Raise its failure, if any. Otherwise say whether the schedule still tests this code."""
    __tracebackhide__ = True
    setting, report = runs.setting, runs.report
    setting.stored_background = schedule.background
    setting.habits.housekeeping |= schedule.housekeeping
    runs.ticks, digests = schedule.ticks, []
    for _ in range(MOST_WARM_UPS):
        attempt = runs.make(schedule.choices, thorough=True)
        fits = attempt.digest == schedule.digest and not attempt.guide.detour
        if not fits and learn_rivals(runs, attempt):
            continue
        is_settled = attempt.digest in digests and not attempt.taught
        if attempt.failure and (fits or attempt.run.stuck or is_settled):
            raise runs.found(attempt)
        # A cold application asks things that a warm one does not.
        if not attempt.spoiled and (fits or (is_settled and not attempt.left_to_chance)):
            break
        digests.append(attempt.digest)
    if attempt.failure:
        raise runs.found(attempt)
    runs.ticks, report.detail = (), _block(runs, attempt)
    if fits or report.detail:
        report.stop = Stop.REPLAYED if fits else Stop.BLOCKED
    else:
        report.remarks.append(Remark(Note.OUTDATED, str(schedule)))
    return report.stop is not None


def learn_rivals(runs: Runs, attempt: Attempt) -> bool:
    """Once a run has had a build, find out who builds what when they go first."""
    habits, groups = runs.setting.habits, runs.setting.groups
    builds = any(step.operation.outlasts is not None for step in attempt.run.steps)
    if not builds or habits.rivals or len(set(groups)) == 1:
        return False
    rivals: dict[object, int] = {None: 0}
    for group in sorted(set(groups)):
        run = runs.make([Choice(group)]).run
        for step in run.steps:
            if step.actor == run.names[group] and (subject := step.operation.outlasts) is not None:
                rivals[subject] = rivals.get(subject, 0) | 1 << group
    habits.rivals = rivals
    everyone = sum({1 << group for group in groups})
    is_news = any(bits != everyone for subject, bits in rivals.items() if subject is not None)
    habits.lessons += is_news
    return is_news


def _block(runs: Runs, attempt: Attempt) -> str:
    for number, step in enumerate(attempt.run.steps, 1):
        if step.waits_for:
            return (
                f"at step {number}, where {step.actor}'s {printable(step.text)[:80]} {step.outcome}"
            )
    detour = attempt.guide.detour
    if detour and detour.status is Status.STALLED:
        return f"where {runs.setting.names[detour.lane]} waits outside the database"
    return ""
