"""Rules 6 to 8: telling a dead build from a slow one."""

from datetime import timedelta
from math import ceil
from typing import Any

from pytest_publishrace.contract.case import PUBLISHES, WAYS, check
from pytest_publishrace.contract.checks.claim import expect_deploys
from pytest_publishrace.contract.database import Writes
from pytest_publishrace.contract.stage import BEATING
from pytest_publishrace.contract.target import IN_PROGRESS
from pytest_publishrace.contract.trial import Build, Trial, told
from pytest_publishrace.contract.waiting import expect

BEATS_WATCHED = 6


def dead_build(trial: Trial, publish: str = "first") -> Build:
    """A build whose owner has been silent for twice the threshold: ten minutes by default."""
    build = trial.begin(trial.app_for(publish))
    trial.silence(build)
    trial.advance(trial.threshold(2))
    return build


@check(6, publish=PUBLISHES)
def a_silent_build_is_reclaimed(trial: Trial, publish: str) -> None:
    app = dead_build(trial, publish).app
    status = trial.outcome(trial.launch(app, f"After {trial.threshold(2)} of silence, a publish"))
    expect(status.live, f"The reclaimed app's new build succeeded, but it is: {status}.")


@check(6, way=WAYS)
def one_reclaimer_wins(trial: Trial, way: str) -> None:
    app = dead_build(trial).app

    def exactly_one_reclaims(run: Any) -> None:
        expect_deploys(trial, run.results, 1, f"{len(run.results)} reclaimers of a dead build")
        status = trial.settled(app)
        expect(status.live, f"The winner's build ended as: {status}. {told(run.results)}")

    trial.run_race(way, trial.crowd(app, way), exactly_one_reclaims)


@check(7, publish=PUBLISHES)
def a_short_silence_keeps_the_claim(trial: Trial, publish: str) -> None:
    build = trial.begin(trial.app_for(publish))
    trial.advance(trial.threshold(0.8))
    answer = trial.ask(build.app)
    expect(
        answer.outcome == IN_PROGRESS,
        f"A build was silent for {trial.threshold(0.8)}, and the threshold is "
        f"{trial.threshold(1)}. A second publish should be {IN_PROGRESS}, but got: {answer}.",
    )


@check(8, pace=BEATING)
def a_long_build_keeps_its_claim(trial: Trial) -> None:
    build = trial.begin(trial.new_app())
    interval = trial.stage.settings.heartbeat_interval
    writes = Writes(trial.stage.db, trial.extras.assert_running)
    # Any table that is written while the build runs may hold the heartbeat, so wait for them all.
    beating = writes.watch(interval * BEATS_WATCHED) or writes.watch(trial.patience / 4)
    leap = trial.threshold(0.8)
    for leaps in range(1, ceil(max(timedelta(hours=1), leap * 3) / leap) + 1):
        trial.jump(leap)
        beating &= writes.watch(trial.patience, until=beating)
        if trial.extras.clean_up:
            trial.extras.clean_up()
        answer = trial.ask(build.app)
        seen = "" if beating else f" No heartbeat was being written; one is due each {interval} s."
        expect(
            answer.outcome == IN_PROGRESS,
            f"{leap * leaps} into a running build, a second publish got: {answer}.{seen}",
        )
    status = trial.end(build)
    expect(status.healthy, f"The hour-long build succeeded, but the app is: {status}.")
