"""Rules 18 and 19: a reply from the orchestrator goes missing, and the build is none the worse."""

from pytest_publishrace.contract.case import check
from pytest_publishrace.contract.target import IN_PROGRESS
from pytest_publishrace.contract.trial import Trial
from pytest_publishrace.contract.waiting import expect


@check(18)
def a_lost_reply_starts_no_second_build(trial: Trial) -> None:
    fake, app = trial.orchestrator, trial.new_app()
    before = len(fake.deploys)
    fake.lose_reply(times=1)
    trial.outcome(trial.launch(app))
    trial.race.settle()
    builds = len(fake.deploys) - before
    expect(builds == 1, f"The reply to a deploy was lost, and one publish started {builds} builds.")


@check(19, needs="polls", trouble=("error", "drop"))
def a_failed_poll_keeps_the_claim(trial: Trial, trouble: str) -> None:
    build = trial.begin(trial.new_app())
    deploy, what = build.deploy, "was answered 503" if trouble == "error" else "got no reply"
    number = deploy.fail_poll(drop=trouble == "drop")
    expect(
        trial.eventually(lambda: deploy.polls >= number),
        f"A running build was not polled for {trial.patience:g} s.",
    )
    trial.eventually(lambda: deploy.polls > number or not trial.status(build.app).building)
    status = trial.status(build.app)
    expect(status.building, f"One poll {what}. The build still runs, but the app is: {status}.")
    answer = trial.ask(build.app)
    expect(answer.outcome == IN_PROGRESS, f"One poll {what}, and the claim was freed: {answer}.")
    status = trial.end(build)
    expect(status.healthy, f"One poll {what}. The build succeeded, but the app is: {status}.")
