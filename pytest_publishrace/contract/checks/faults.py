"""Rules 16 and 17: owners that hang, wake and die."""

import itertools
from contextlib import closing
from typing import Any

import pytest

from pytest_publishrace.contract.case import PUBLISHES, check
from pytest_publishrace.contract.checks.silence import BEATS_WATCHED, dead_build
from pytest_publishrace.contract.database import Writes, has_open_write
from pytest_publishrace.contract.stage import BEATING
from pytest_publishrace.contract.target import IN_PROGRESS, Status
from pytest_publishrace.contract.trial import App, Build, Trial
from pytest_publishrace.contract.waiting import expect
from pytest_publishrace.errors import Inconclusive
from pytest_publishrace.postgres.snapshot import Snapshot

OLD_ERROR = "the old build failed"
NEW_ERROR = "the new build failed"


def _pair(trial: Trial, app: App) -> dict[str, Any]:
    return trial.spread(app, ["publish 1", "publish 2"])


@check(16, old=("succeeds", "fails"))
def a_woken_owner_leaves_the_new_build_running(trial: Trial, old: str) -> None:
    zombie = dead_build(trial, "republish")
    build = trial.begin(zombie.app, "A publish after a long silence")
    before = trial.status(build.app)
    trial.wake(zombie, OLD_ERROR if old == "fails" else None)
    after = trial.status(build.app)
    expect(after == before, f"The old owner woke and changed {before!r} to {after!r}.")
    answer = trial.ask(build.app)
    expect(answer.outcome == IN_PROGRESS, f"The old owner released the new claim: {answer}.")
    status = trial.end(build)
    expect(status.healthy, f"The new build succeeded, but the app is: {status}.")


@check(16, new=("succeeds", "fails"))
def a_woken_owner_leaves_the_new_result(trial: Trial, new: str) -> None:
    zombie = dead_build(trial)
    build = trial.begin(zombie.app, "A publish after a long silence")
    before = trial.end(build, NEW_ERROR if new == "fails" else None)
    trial.wake(zombie, None if new == "fails" else OLD_ERROR)
    _expect_result(trial.status(build.app), new, before)


@check(16, explores=True, new=("succeeds", "fails"))
def a_frozen_owner_leaves_the_new_result(trial: Trial, new: str) -> None:
    """Freeze the owner at each step. Its successor's build ends one way, and its own the other."""
    app, fake = trial.new_app(), trial.orchestrator
    was_building: list[bool] = []
    reclaims = []

    def time_passes() -> None:
        # Nobody can reclaim a locked row, and a target's own `advance` would wait for it.
        locked = has_open_write(trial.stage.db)
        was_building.append(not locked and trial.status(app).building)
        if not locked:
            trial.jump(trial.threshold(2))
        if new == "fails":
            fake.fail(NEW_ERROR, times=1)
        else:
            fake.fail(OLD_ERROR)
            fake.finish(times=1)

    def successor_stands(run: Any) -> None:
        if not run.fault or not was_building[-1] or not run.results[1 - run.fault.actor].won:
            return
        if _deployed_during_the_freeze(run):
            reclaims.append(run.fault)
            _expect_result(trial.settled(app), new)

    trial.run_race(
        "explore",
        _pair(trial, app),
        successor_stands,
        shallow=True,
        faults=["freeze"],
        on_freeze=time_passes,
    )
    if not reclaims:
        pytest.skip("no frozen owner was overtaken: the claim is a lock, or a worker builds")


def _deployed_during_the_freeze(run: Any) -> bool:
    """The frozen actor ran alone until then, and the first deploy is the other's own step."""
    turns = [list(steps) for _, steps in itertools.groupby(run.steps, lambda step: step.actor)]
    owner, successor = ([step.kind for step in turn] for turn in [*turns, [], []][:2])
    return "fault" in owner and "call" not in owner and "call" in successor


def _expect_result(status: Status, new: str, before: Status | None = None) -> None:
    # After a failure the app may be live: the old owner's release may really be served.
    error = status.error and OLD_ERROR not in str(status.error)
    stands = status.live and not status.error if new == "succeeds" else error
    expect(
        stands and not status.building and (not before or before.error == status.error),
        f"The new build {new}, but after the old owner woke the app is: {status}.",
    )


@check(16, pace=BEATING)
def a_replaced_owner_keeps_no_heartbeat_alive(trial: Trial) -> None:
    """The old owner lives and beats, while the rows are those of a later attempt that is dead."""
    app = trial.live_app()
    # An owner that beats cannot be reclaimed at will. So record the later attempt first, go back,
    # start the old owner, and put the record in under it.
    with trial.stage.db.connect() as connection, closing(Snapshot(connection)) as earlier:
        trial.outcome(trial.launch(app))
        later = trial.begin(app)
        trial.race.settle()
        with closing(Snapshot(connection)) as replaced:
            trial.end(later)
            trial.race.settle()
            earlier.restore()
            if trial.extras.reset:
                trial.extras.reset()
            trial.silence(trial.begin(app))
            replaced.restore()
    writes = Writes(trial.stage.db, trial.extras.assert_running)
    for _ in range(3):  # the dead owner's last beat may still be on its way
        trial.jump(trial.threshold(2))
        writes.watch(trial.stage.settings.heartbeat_interval * BEATS_WATCHED)
        if isinstance(trial.try_to_begin(app, "A publish after a long silence"), Build):
            return
    raise AssertionError(
        "The new owner died, but its build could not be reclaimed. Unless rule 6 is broken too, "
        "the owner that it had replaced goes on refreshing the heartbeat."
    )


@check(17, explores=True, publish=PUBLISHES)
def a_crash_at_any_step_is_recovered(trial: Trial, publish: str) -> None:
    app = trial.app_for(publish)
    crashes = []

    def can_publish_again(run: Any) -> None:
        if run.fault:
            crashes.append(run.fault)
            trial.orchestrator.finish()
            trial.jump(trial.threshold(2))
            again = trial.launch(app, f"{trial.threshold(2)} after the owner died, a publish")
            status = trial.outcome(again)
            expect(status.live, f"The publish after the owner's death ended as: {status}.")

    trial.run_race("explore", _pair(trial, app), can_publish_again, shallow=True, faults=["crash"])
    if not crashes:
        raise Inconclusive("the publish has no step at which its owner could be made to die")
