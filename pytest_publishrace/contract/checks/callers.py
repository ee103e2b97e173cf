"""Rules 13 and 14: what reaches people and agents."""

from typing import Any

from pytest_publishrace.contract.case import PUBLISHES, WAYS, check
from pytest_publishrace.contract.checks.claim import expect_deploys
from pytest_publishrace.contract.target import WAIT
from pytest_publishrace.contract.trial import Trial, told
from pytest_publishrace.contract.waiting import expect

_LAST_STATEMENT = """
    SELECT max(query_start) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
      AND backend_type = 'client backend'"""


@check(13, needs="failure_subject", publish=PUBLISHES, way=WAYS)
def a_race_sends_no_failure_mail(trial: Trial, publish: str, way: str) -> None:
    with trial.stage.mail.lease() as lease:
        app = trial.app_for(publish, lease.address)

        def no_mail(run: Any) -> None:
            mails = lease.received(trial.extras.failure_subject)
            expect(
                not mails,
                f"No build was made to fail, yet the owner got {[mail.subject for mail in mails]}. "
                f"{told(run.results)}",
            )
            expect(any(answer.won for answer in run.results), f"Nobody won. {told(run.results)}")

        trial.run_race(way, trial.crowd(app, way), no_mail)


@check(13, needs="failure_subject", way=WAYS)
def a_failed_build_sends_one_mail(trial: Trial, way: str) -> None:
    with trial.stage.mail.lease() as lease:
        app = trial.new_app(owner=lease.address)
        trial.orchestrator.fail()

        def one_mail(run: Any) -> None:
            subject = trial.extras.failure_subject
            trial.watched(lambda: lease.wait_for(subject=subject, timeout=trial.patience))
            lease.assert_exactly_one(subject)
            expect_deploys(trial, run.results, 1, "Simultaneous publishes of a failing app")

        trial.run_race(way, trial.crowd(app, way), one_mail)


@check(14, needs="publish_as_workspace", ending=("succeeds", "fails"))
def a_losing_workspace_follows_the_build(trial: Trial, ending: str) -> None:
    assert trial.extras.publish_as_workspace
    build = trial.begin(trial.new_app())
    trial.race.settle()

    def last_statement() -> object:
        return trial.stage.db.execute(_LAST_STATEMENT).fetchone()

    # The build may end only when the workspace has lost: it has asked the database, and now waits.
    before = last_statement()
    workspace = trial.start(trial.extras.publish_as_workspace, build.app.project, build.app.slug)
    trial.eventually(lambda: workspace.done() or last_statement() != before)
    trial.race.settle()
    if workspace.done():
        shown = workspace.exception() or workspace.result()
        raise AssertionError(f"The workspace stopped while the build was running, with: {shown}.")

    status = trial.end(build, "the build broke" if ending == "fails" else None)
    shown = trial.result(workspace, "After the build had ended, the workspace")
    expect(
        trial.orchestrator.deploys[-1] is build.deploy,
        "The workspace did not follow the running build: it deployed again.",
    )
    expect(
        shown.healthy if ending == "succeeds" else shown.error and not shown.building,
        f"The build ended as: {status}. The workspace that lost to it shows: {shown}.",
    )


@check(14, needs="publish_as_agent")
def a_losing_agent_is_told_to_wait(trial: Trial) -> None:
    assert trial.extras.publish_as_agent
    app = trial.begin(trial.new_app()).app
    asking = trial.start(trial.extras.publish_as_agent, app.project, app.slug)
    answer = trial.result(asking, "An agent's publish during a running build")
    expect(answer.outcome == WAIT, f"An agent that lost to a running build was told: {answer}.")
