"""The contract's `Target`, for a service that a configuration describes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pytest_publishrace.app.config import asks_for_contract, read_service, read_table
from pytest_publishrace.app.replies import MISSING, LoggedOut, Place
from pytest_publishrace.app.service import Service
from pytest_publishrace.app.steps import Step
from pytest_publishrace.app.variables import durations
from pytest_publishrace.contract.http.config import Config, read_config
from pytest_publishrace.contract.http.endpoints import Endpoint
from pytest_publishrace.contract.target import Answer, Settings, Status
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.http import FakeApi

Told = TypeVar("Told")


@dataclass(frozen=True)
class Project:
    name: str
    values: dict[str, Any] = field(repr=False, compare=False)


class HttpTarget:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._stack = ExitStack()
        self._started: Service | None = None
        self._last_words = ""
        self._found: dict[Place, bool] = {}
        self._logged_out = False
        service = config.service
        self.routes = service.routes
        self.stale_after = service.stale_after
        self.uses_timeout = not service.used.isdisjoint(durations("orchestrator_timeout", 0))
        self.uses_redis = service.uses_redis
        self.instances = service.web.instances
        self.patience = service.patience
        self.failure_subject = config.failure_subject
        self.publish_as_agent = self._publish_as_agent if config.agent else None
        self.publish_as_workspace = self._publish_as_workspace if config.workspace else None
        self.advance = self._advance if service.advance else None
        self.reset = partial(self._run, service.reset) if service.reset else None
        self.clean_up = partial(self._run, config.clean_up) if config.clean_up else None
        self.skip = config.skip

    def start(self, settings: Settings) -> None:
        __tracebackhide__ = True
        self._logged_out = False
        service = self._config.service
        api = self._stack.enter_context(FakeApi()) if service.uses_api else None
        self._started = Service(service, settings, self._stack, api)
        self._started.start()

    def stop(self) -> None:
        try:
            self._last_words = self._started.log() if self._started else ""
        finally:
            self._started = None
            self._stack.close()

    def create_project(self, name: str, owner_email: str) -> Project:
        given = {"project": name, "owner_email": owner_email}
        # Until the first publish, a status request that names the slug asks for an unused one.
        with self._logged_in():
            saved = self._service.run(self._config.create_project, given)
        return Project(name, {"slug": name} | saved)

    def publish(self, project: Project, slug: str) -> Answer:
        return self.publish_on(0, project, slug)

    def publish_on(self, instance: int, project: Project, slug: str) -> Answer:
        return self._ask(self._config.publish, instance, project, slug)

    def status(self, project: Project) -> Status:
        endpoint = self._config.status
        with self._logged_in():
            reply = self._service.send(endpoint.request, project.values)
            status = endpoint.read(reply)
        for place in endpoint.places:
            self._found[place] = self._found.get(place) or place.find(reply) is not MISSING
        return status

    def assert_running(self) -> None:
        if self._started:
            self._started.assert_running()
            if self._started.api:
                self._started.api.raise_on_misses()

    def is_logged_out(self) -> bool:
        return self._logged_out

    def log(self) -> str:
        lines = [self._started.log() if self._started else self._last_words]
        self._last_words = ""
        for place, found in self._found.copy().items():
            if not found:
                lines.append(f"No status reply so far has had {place}. Is {place.key} right?")
        return "\n".join(lines).strip()

    @property
    def _service(self) -> Service:
        if self._started is None:
            raise PublishraceError("the service is not running")
        return self._started

    @contextmanager
    def _logged_in(self) -> Iterator[None]:
        try:
            yield
        except LoggedOut:
            self._logged_out = True
            raise
        self._logged_out = False

    def _ask(self, endpoint: Endpoint[Told], instance: int, project: Project, slug: str) -> Told:
        project.values["slug"] = slug
        values = {**project.values, "slug": slug}
        with self._logged_in():
            return endpoint.read(
                self._service.send(endpoint.request, values, instance, patient=True)
            )

    # These two lose to a build of the first instance, so they ask the second.

    def _publish_as_agent(self, project: Project, slug: str) -> Answer:
        assert self._config.agent
        return self._ask(self._config.agent, 1, project, slug)

    def _publish_as_workspace(self, project: Project, slug: str) -> Status:
        assert self._config.workspace
        return self._ask(self._config.workspace, 1, project, slug)

    def _advance(self, race_db: object, delta: timedelta) -> None:
        self._service.advance(delta)

    def _run(self, steps: list[Step]) -> None:
        self._service.run(steps)


def load_target(path: Path) -> HttpTarget | None:
    """Read and check a table, and start nothing. None if it has none of the contract's keys."""
    table = read_table(path)
    service = read_service(table)
    return HttpTarget(read_config(table, service)) if asks_for_contract(table) else None
