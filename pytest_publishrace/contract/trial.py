"""What a check can do to the application, whichever shape its API has."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar

from pytest_publishrace.contract.database import end_sessions, lock_holders
from pytest_publishrace.contract.sizes import Sizes
from pytest_publishrace.contract.stage import Stage
from pytest_publishrace.contract.target import (
    ACCEPTED,
    FAILED,
    IN_PROGRESS,
    SLUG_TAKEN,
    Answer,
    Status,
)
from pytest_publishrace.contract.waiting import eventually, expect, in_background
from pytest_publishrace.engine.api import MOST_IN_ORDER, Race
from pytest_publishrace.errors import Inconclusive, PublishraceError, RaceFound
from pytest_publishrace.orchestrator import Deploy

T = TypeVar("T")


@dataclass(frozen=True)
class App:
    project: Any
    slug: str


@dataclass(frozen=True)
class Build:
    """A publish whose deploy has reached the orchestrator."""

    app: App
    deploy: Deploy
    answer: Future[Answer]

    def stop(self, error: str | None) -> None:
        if error:
            self.deploy.fail(error)
        else:
            self.deploy.finish()


class Trial:
    """One check's use of a stage."""

    def __init__(self, stage: Stage, race: Race, sizes: Sizes) -> None:
        self.stage = stage
        self.race = race
        self.sizes = sizes
        self.target = stage.target
        self.extras = stage.extras
        self.orchestrator = stage.orchestrator
        self.patience = stage.extras.patience
        self._calls: list[Future[Any]] = []
        self._standing_locks = lock_holders(stage.db)

    def __enter__(self) -> Self:
        if not self.extras.advance:
            self.stage.logins.find(self.new_app, self._visit)
        return self

    def __exit__(self, *_: object) -> None:
        is_fit = False
        try:
            self.extras.assert_running()  # a death is the cause of whatever else went wrong
            is_fit = self.clear()
        finally:
            if not is_fit:
                self.stage.stop()  # whatever is stuck or dead would fail the next check too

    def clear(self) -> bool:
        """End every build. False if some call to the application still has no answer."""
        self.orchestrator.finish()
        for deploy in self.orchestrator.deploys:
            deploy.finish()
        stuck = wait(self._calls, self.patience).not_done
        self._calls.clear()
        if not stuck:
            self.race.settle()
        return not stuck

    # Calls

    def start(self, call: Callable[..., T], *arguments: Any) -> Future[T]:
        self._calls.append(future := in_background(lambda: call(*arguments)))
        return future

    def result(self, future: Future[T], what: str) -> T:
        answered = wait([future], self.patience).done
        expect(answered, f"{what} got no answer within {self.patience:g} s.")
        return future.result()

    def eventually(self, condition: Callable[[], object]) -> bool:
        def holds() -> object:
            self.extras.assert_running()
            return condition()

        return eventually(holds, self.patience)

    def watched(self, waiting: Callable[[], object]) -> None:
        """Make a call that has its own timeout, and leave it behind if the application dies."""
        future = in_background(waiting)
        while not wait([future], 0.05).done:
            self.extras.assert_running()
        future.result()

    def new_app(self, slug: str | None = None, owner: str | None = None) -> App:
        name = f"app-{next(self.stage.numbers)}"
        with self.stage.logins.creating():
            creating = self.start(self.target.create_project, name, owner or f"{name}@example.test")
            return App(self.result(creating, "Creating a project"), slug or name)

    def status(self, app: App) -> Status:
        asking = self.start(self.target.status, app.project)
        return _checked(self.result(asking, "Reading the status"), Status, "status")

    def publisher(self, app: App, instance: int = 0) -> Callable[[], Answer]:
        on = self.extras.publish_on
        publish = partial(on, instance % self.extras.instances) if on else self.target.publish
        return lambda: _checked(publish(app.project, app.slug), Answer, "publish")

    def send(self, app: App, instance: int = 0) -> Future[Answer]:
        """Publish in the background. An exception is an answer too, like a 500."""
        publish = self.publisher(app, instance)

        def answer() -> Answer:
            try:
                return publish()
            except PublishraceError:
                raise
            except Exception as error:
                return Answer("an exception", detail=f"{type(error).__name__}: {error}")

        return self.start(answer)

    def ask(self, app: App, what: str = "A publish during a running build") -> Answer:
        """Builds begin on the first instance, so this asks the second."""
        return self.result(self.send(app, 1), what)

    # Builds

    def try_to_begin(self, app: App, what: str) -> Build | Answer:
        """Publish, and return once the orchestrator is asked, or with the refusal."""
        before = len(self.orchestrator.deploys)
        answer = self.send(app)

        def asked() -> bool:
            return len(self.orchestrator.deploys) > before

        self.eventually(lambda: asked() or (answer.done() and not _may_build(answer)))
        if asked():
            return Build(app, self.orchestrator.deploys[before], answer)
        expect(answer.done(), f"{what} neither answered nor deployed in {self.patience:g} s.")
        expect(
            not _may_build(answer),
            f"{what} was accepted, but no deploy reached the orchestrator's URL.",
        )
        return answer.result()

    def launch(self, app: App, what: str = "A publish") -> Build:
        build = self.try_to_begin(app, what)
        if isinstance(build, Answer):
            raise AssertionError(f"{what} deployed nothing and was answered: {build}.")
        return build

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Builds that start inside the block stay running after it."""
        self.orchestrator.hold()
        try:
            yield
        finally:
            self.orchestrator.resume()

    def begin(self, app: App, what: str = "A publish") -> Build:
        """Start a build that runs until the check ends it."""
        with self.holding():
            build = self.launch(app, what)
        expect(build.deploy.running, f"{what} deployed while another build of it was running.")
        return build

    def end(self, build: Build, error: str | None = None) -> Status:
        expect(build.deploy.running, f"The build ended before its time: {build.deploy}.")
        build.stop(error)
        return self.outcome(build)

    def outcome(self, build: Build) -> Status:
        self.result(build.answer, "A publish whose build had ended")
        return self.settled(build.app)

    def settled(self, app: App) -> Status:
        seen: list[Status] = []

        def ended() -> bool:
            seen.append(self.status(app))
            return not seen[-1].building

        expect(
            self.eventually(ended),
            f"The app still shows as building {self.patience:g} s after its build ended.",
        )
        return seen[-1]

    def live_app(self, owner: str | None = None) -> App:
        """An app that went live an hour ago."""
        app = self.new_app(owner=owner)
        status = self.outcome(self.launch(app, "A first publish"))
        expect(status.live, f"After a successful first publish the app is: {status}.")
        self.advance(timedelta(hours=1))
        return app

    def app_for(self, publish: str, owner: str | None = None) -> App:
        return self.new_app(owner=owner) if publish == "first" else self.live_app(owner)

    # Time and death

    def threshold(self, times: float) -> timedelta:
        return timedelta(seconds=self.extras.stale_after * times)

    def advance(self, delta: timedelta) -> None:
        self.race.settle()  # a write on its way would carry a time from after the jump
        self.jump(delta)

    def jump(self, delta: timedelta) -> None:
        if self.extras.advance:
            self.extras.advance(self.stage.db, delta)
        else:
            self.stage.logins.advance(delta)
            if self.stage.age_keys:
                self.stage.age_keys(delta)

    def _visit(self, app: App) -> None:
        """Do all that a user does with an app. Raises if that is refused."""
        try:
            self.status(app)
            build = self.try_to_begin(app, "A publish")
            if isinstance(build, Build):
                self.outcome(build)
            else:
                expect(build.outcome in (IN_PROGRESS, SLUG_TAKEN, FAILED), str(build))
        finally:
            self.race.settle()

    def silence(self, *builds: Build) -> None:
        """Make the owners dead to the world: they hang, and lose any lock that they hold."""
        for build in builds:
            self.watched(partial(build.deploy.stall, self.patience))
        self.race.settle()
        end_sessions(self.stage.db, lock_holders(self.stage.db) - self._standing_locks)
        if self.extras.reset:
            self.extras.reset()

    def wake(self, silenced: Build, error: str | None) -> None:
        silenced.stop(error)
        self.result(silenced.answer, "The publish that woke")
        self.race.settle()

    # Races

    def spread(self, app: App, names: Iterable[str]) -> dict[str, Callable[[], Answer]]:
        """Each publisher keeps to one instance, so that an order can be replayed.

        Those of one instance are one callable, which tells a search that they are alike.
        """
        publishers = [self.publisher(app, n) for n in range(self.extras.instances)]
        return dict(zip(names, itertools.cycle(publishers)))

    def crowd(self, app: App, way: str) -> dict[str, Callable[[], Answer]]:
        count = self.sizes.publishers
        if way == "explore":
            count = min(count, MOST_IN_ORDER)
        return self.spread(app, (f"publish {n + 1}" for n in range(count)))

    def run_race(
        self,
        way: str,
        actors: Mapping[str, Any],
        check: Callable[[Any], None],
        shallow: bool = False,
        **more: Any,
    ) -> Any:
        """`shallow` is for races with very many orders, of which the simplest show the fault."""
        self.race.settle()
        common = {"check": check, "reset": self.extras.reset, "timeout": self.patience, **more}
        try:
            if way == "burst":
                return self.race.burst(actors, rounds=self.sizes.rounds, **common)
            budget = max(self.sizes.budget // 30, 1) if shallow else self.sizes.budget
            while budget < self.sizes.budget:
                with suppress(Inconclusive):  # too few runs to try each single switch or fault
                    return self.race.explore(actors, budget=budget, **common)
                budget *= 3
            return self.race.explore(actors, budget=self.sizes.budget, **common)
        except RaceFound as found:
            for error in found.run.errors.values() if found.run else ():
                if isinstance(error, PublishraceError):  # the target's mistake, not the app's
                    raise error from None
            raise


def told(answers: Sequence[Answer]) -> str:
    return "The callers were told:" + "".join(f"\n  {answer}" for answer in answers)


def _may_build(answer: Future[Answer]) -> bool:
    return answer.result().outcome == ACCEPTED


def _checked(value: object, kind: type[T], method: str) -> T:
    if not isinstance(value, kind):
        raise PublishraceError(f"the target's {method}() returned {value!r}, not {kind.__name__}")
    return value
