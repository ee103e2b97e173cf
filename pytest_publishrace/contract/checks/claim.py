"""Rules 1 to 5 and 12: who gets the build, and what the others are told."""

from collections.abc import Sequence
from typing import Any

from pytest_publishrace.contract.case import PUBLISHES, WAYS, check
from pytest_publishrace.contract.target import ACCEPTED, IN_PROGRESS, SLUG_TAKEN, Answer
from pytest_publishrace.contract.trial import App, Trial, told
from pytest_publishrace.contract.waiting import expect


def expect_deploys(trial: Trial, answers: Sequence[Answer], wanted: int, who: str) -> None:
    accepted = sum(answer.outcome == ACCEPTED for answer in answers)
    # A queue's worker may pick a build up after everything has gone quiet.
    trial.eventually(lambda: len(trial.orchestrator.deploys) >= min(accepted, wanted))
    count = len(trial.orchestrator.deploys)
    expect(count == wanted, f"{who} asked for {count} deploys, not {wanted}. {told(answers)}")


def expect_one_deploy(trial: Trial, app: App, way: str) -> Any:
    def exactly_one_deploy(run: Any) -> None:
        expect_deploys(trial, run.results, 1, f"{len(run.results)} simultaneous publishes")

    return trial.run_race(way, trial.crowd(app, way), exactly_one_deploy)


@check(1, way=WAYS)
def first_publishes_deploy_once(trial: Trial, way: str) -> None:
    expect_one_deploy(trial, trial.new_app(), way)


@check(2, way=WAYS)
def republishes_deploy_once(trial: Trial, way: str) -> None:
    expect_one_deploy(trial, trial.live_app(), way)


@check(3, publish=PUBLISHES, way=WAYS)
def losers_learn_which_deployment_runs(trial: Trial, publish: str, way: str) -> None:
    app = trial.app_for(publish)

    def losers_are_told(run: Any) -> None:
        answers: list[Answer] = run.results
        winners = [answer for answer in answers if answer.won]
        losers = [answer for answer in answers if answer.outcome == IN_PROGRESS]
        expect(
            len(winners) == 1 and len(losers) == len(answers) - 1,
            f"One publish should win and each other get {IN_PROGRESS}. {told(answers)}",
        )
        running = winners[0].deployment_id
        if running is None:
            running = trial.status(app).deployment_id
        expect(running is not None, "Neither the winner's answer nor the status has an id.")
        expect(
            all(str(loser.deployment_id) == str(running) for loser in losers),
            f"Deployment {running} was running, but not every loser got its id. {told(answers)}",
        )

    trial.run_race(way, trial.crowd(app, way), losers_are_told)


@check(4, way=WAYS)
def own_slug_is_never_taken(trial: Trial, way: str) -> None:
    def nobody_must_rename(run: Any) -> None:
        expect(
            all(answer.won or answer.outcome == IN_PROGRESS for answer in run.results),
            f"A first publish collided with its own twin and did not get {IN_PROGRESS}. "
            f"{told(run.results)}",
        )
        expect(any(answer.won for answer in run.results), f"Nobody won. {told(run.results)}")

    trial.run_race(way, trial.crowd(trial.new_app(), way), nobody_must_rename)


@check(4)
def own_running_build_is_in_progress(trial: Trial) -> None:
    build = trial.begin(trial.new_app())
    answer = trial.ask(build.app)
    expect(
        answer.outcome == IN_PROGRESS,
        f"While the project's first publish was building, a second one got: {answer}.",
    )


@check(5, holder=("building", "live"))
def another_projects_slug_is_taken(trial: Trial, holder: str) -> None:
    build = trial.begin(trial.new_app())
    if holder == "live":
        trial.end(build)
    before = trial.status(build.app)
    answer = trial.try_to_begin(trial.new_app(build.app.slug), "A publish under a taken slug")
    expect(isinstance(answer, Answer), f"A project deployed under the slug of a {holder} one.")
    expect(
        isinstance(answer, Answer) and answer.outcome == SLUG_TAKEN,
        f"A project asked for the slug of a {holder} one and got: {answer}.",
    )
    after = trial.status(build.app)
    expect(after == before, f"The refused publish changed the slug's holder to: {after}.")


@check(5, way=WAYS)
def one_project_gets_a_contested_slug(trial: Trial, way: str) -> None:
    first = trial.new_app()
    rivals = {
        "project 1": trial.publisher(first),
        "project 2": trial.publisher(trial.new_app(first.slug), 1),
    }

    def one_gets_it(run: Any) -> None:
        expect(
            sorted(answer.outcome for answer in run.results) == [ACCEPTED, SLUG_TAKEN],
            f"One of two projects should get the slug, the other {SLUG_TAKEN}. {told(run.results)}",
        )
        expect_deploys(trial, run.results, 1, "Two projects racing for a slug")

    trial.run_race(way, rivals, one_gets_it)


@check(12)
def a_running_build_blocks_no_other_app(trial: Trial) -> None:
    apps = [trial.new_app(), trial.new_app()]
    slow = trial.begin(apps[0])
    status = trial.outcome(trial.launch(apps[1], "While another app was building, a publish"))
    expect(status.healthy, f"An app published while another was building ended as: {status}.")
    expect(slow.deploy.running, "The first app's build had ended, so nothing overlapped.")


@check(12, publish=PUBLISHES, way=WAYS)
def different_apps_publish_together(trial: Trial, publish: str, way: str) -> None:
    actors = {f"app {n}": trial.publisher(trial.app_for(publish)) for n in (1, 2)}

    def both_deploy(run: Any) -> None:
        expect(
            all(answer.outcome == ACCEPTED for answer in run.results),
            f"Two different apps were published at once. {told(run.results)}",
        )
        expect_deploys(trial, run.results, 2, "Publishes of two different apps")

    trial.run_race(way, actors, both_deploy, shallow=True)
