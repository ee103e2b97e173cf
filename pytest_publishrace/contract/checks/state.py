"""Rules 9 to 11 and 15: what the status shows."""

from pytest_publishrace.contract.case import PUBLISHES, check
from pytest_publishrace.contract.checks.silence import dead_build
from pytest_publishrace.contract.stage import HASTY
from pytest_publishrace.contract.trial import App, Trial
from pytest_publishrace.contract.waiting import expect

FIRST_ERROR = "first-error"
SECOND_ERROR = "second-error"


@check(9, publish=PUBLISHES)
def a_running_build_is_left_alone(trial: Trial, publish: str) -> None:
    bystander = trial.live_app()
    build = trial.begin(trial.app_for(publish))
    running = trial.status(build.app)
    expect(running.building, f"While its build is running, the app shows as: {running}.")

    def expect_untouched(by: str) -> None:
        trial.race.settle()
        now = trial.status(build.app)
        expect(now == running, f"{by} changed a running build from {running!r} to {now!r}.")
        now = trial.status(bystander)
        expect(now.healthy, f"{by} left an app that went live an hour ago as: {now}.")

    trial.ask(build.app)
    expect_untouched("A second publish")
    trial.advance(trial.threshold(0.8))
    trial.ask(trial.new_app(), "A publish of another app")
    expect_untouched("A publish of another app")
    if trial.extras.clean_up:
        trial.extras.clean_up()
        expect_untouched("The clean-up job")
    status = trial.end(build)
    expect(status.healthy, f"The build succeeded, but the app is: {status}.")


def failed_app(trial: Trial, publish: str) -> App:
    app = trial.app_for(publish)
    status = trial.end(trial.begin(app), FIRST_ERROR)
    expect(status.error, f"A build failed, but the app shows: {status}.")
    return app


@check(10, publish=PUBLISHES)
def a_new_attempt_shows_no_old_error(trial: Trial, publish: str) -> None:
    build = trial.begin(failed_app(trial, publish), "A publish after a failed one")
    status = trial.status(build.app)
    expect(not status.error, f"While the next attempt is building, the app shows: {status}.")
    status = trial.end(build)
    expect(not status.error, f"After the next attempt succeeded, the app shows: {status}.")


@check(10)
def a_reclaim_shows_no_error_of_the_dead_build(trial: Trial) -> None:
    app = dead_build(trial).app
    if trial.extras.clean_up:
        trial.extras.clean_up()
    status = trial.status(trial.begin(app, "A publish after a long silence").app)
    expect(not status.error, f"While the attempt after a dead one is building, it shows: {status}.")


@check(10)
def a_new_failure_shows_its_own_error(trial: Trial) -> None:
    app = failed_app(trial, "first")
    # An application may show words of its own in place of the orchestrator's.
    quotes = FIRST_ERROR in str(trial.status(app).error)
    error = trial.end(trial.begin(app, "A publish after a failed one"), SECOND_ERROR).error
    expect(
        error and FIRST_ERROR not in str(error) and (SECOND_ERROR in str(error) or not quotes),
        f"Builds failed with {FIRST_ERROR!r} and then {SECOND_ERROR!r}. The app shows {error!r}.",
    )


@check(11)
def a_live_app_stays_live(trial: Trial) -> None:
    build = trial.begin(trial.live_app(), "A republish")
    status = trial.status(build.app)
    expect(status.live, f"During a republish, the app that was live is: {status}.")
    status = trial.end(build, FIRST_ERROR)
    expect(status.live, f"After a failed republish, the app that was live is: {status}.")


def expect_released(trial: Trial, app: App, trouble: str) -> None:
    try:
        status = trial.outcome(trial.launch(app))
    except AssertionError as stuck:
        raise AssertionError(f"The orchestrator {trouble}. {stuck}") from None
    expect(status.error, f"The orchestrator {trouble}, but no error is stored: {status}.")
    trial.orchestrator.finish()
    trial.launch(app, f"After the orchestrator {trouble}, the next publish")


@check(15, trouble=("refuses", "fails", "drops"))
def trouble_releases_the_claim(trial: Trial, trouble: str) -> None:
    fake = trial.orchestrator
    cause, words = {
        "refuses": (fake.refuse, "refused the deploy"),
        "fails": (fake.fail, "failed the build"),
        "drops": (fake.drop, "closed the connection without a reply"),
    }[trouble]
    cause()
    expect_released(trial, trial.new_app(), words)


@check(15, pace=HASTY, needs="uses_timeout")
def a_timeout_releases_the_claim(trial: Trial) -> None:
    trial.orchestrator.hold()
    seconds = trial.stage.settings.orchestrator_timeout
    expect_released(trial, trial.new_app(), f"took longer than the timeout of {seconds} s")
