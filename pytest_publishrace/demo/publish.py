"""The same races on the legacy and the reference publisher, with what was counted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_publishrace.contract.builtin import Legacy, Reference
from pytest_publishrace.contract.checks.claim import expect_one_deploy
from pytest_publishrace.contract.checks.silence import dead_build
from pytest_publishrace.contract.sizes import Sizes
from pytest_publishrace.contract.stage import QUIET, Stage
from pytest_publishrace.contract.target import IN_PROGRESS, SLUG_TAKEN, Target
from pytest_publishrace.contract.trial import App, Trial
from pytest_publishrace.engine.api import Race
from pytest_publishrace.errors import RaceFound
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.server import Server

PUBLISHERS, ROUNDS = 3, 20
SCENARIOS: dict[str, Callable[[Trial], App]] = {
    "First publish": Trial.new_app,
    "Republish of a live app": Trial.live_app,
    "Reclaim of a build silent for ten minutes": lambda trial: dead_build(trial).app,
}
COUNTED = (
    "deploys asked for",
    "releases that failed",
    '"publish failed" mails',
    "told to rename the app",
    "told that a publish is running",
)


def show() -> None:
    with (
        open_server() as server,
        _trial(Legacy(), server) as old,
        _trial(Reference(), server) as new,
    ):
        print(f"{server.description}\n")
        print(f"{PUBLISHERS} publishes of one app at once. Mean of {ROUNDS} rounds.\n")
        for title, prepare in SCENARIOS.items():
            print(f"{title:44}{'legacy':>10}{'reference':>12}")
            columns = _count(old, prepare(old)), _count(new, prepare(new))
            for what, legacy, reference in zip(COUNTED, *columns, strict=True):
                print(f"  {what:42}{legacy:10.3g}{reference:12.3g}")
            print()
        for name, trial in ("reference", new), ("legacy", old):
            print(f"Two republishes by {name}, in every order:\n")
            trial.sizes = Sizes(publishers=2)
            try:
                print(expect_one_deploy(trial, trial.live_app(), "explore").summary, end="\n\n")
            except RaceFound as found:
                print(found, end="\n\n")


@contextmanager
def _trial(target: Target, server: Server) -> Iterator[Trial]:
    with Stage(target, server) as stage:
        stage.run_at(QUIET)
        with (
            Race(stage.db, stage.services) as race,
            Trial(stage, race, Sizes(PUBLISHERS, ROUNDS)) as trial,
        ):
            yield trial


def _count(trial: Trial, app: App) -> list[float]:
    rounds: list[list[int]] = []
    earlier_mail = len(trial.stage.mail.messages)

    def count(run: Any) -> None:
        deploys = trial.orchestrator.deploys
        outcomes = [answer.outcome for answer in run.results]
        rounds.append(
            [
                len(deploys),
                sum(deploy.state == "failed" for deploy in deploys),
                len(trial.stage.mail.messages) - earlier_mail,
                outcomes.count(SLUG_TAKEN),
                outcomes.count(IN_PROGRESS),
            ]
        )

    trial.run_race("burst", trial.crowd(app, "burst"), count)
    trial.clear()
    return [sum(counts) / len(rounds) for counts in zip(*rounds, strict=True)]
