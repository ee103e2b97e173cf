"""The contract's `Target`, for a service that a configuration describes."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pytest_publishrace.app.replies import MISSING, Place, Reply
from pytest_publishrace.app.steps import Request, Step
from pytest_publishrace.app.variables import durations
from pytest_publishrace.contract.http.config import Config, read_config
from pytest_publishrace.contract.http.endpoints import PublishEndpoint
from pytest_publishrace.contract.http.service import Service
from pytest_publishrace.contract.target import Answer, Settings, Status
from pytest_publishrace.errors import PublishraceError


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
        self.routes = config.routes
        self.stale_after = config.stale_after
        self.uses_timeout = config.uses_timeout
        self.patience = config.patience
        self.failure_subject = config.failure_subject
        self.publish_as_agent = self._publish_as_agent if config.agent else None
        self.publish_as_workspace = self._publish_as_workspace if config.workspace else None
        self.advance = self._advance if config.advance else None
        self.reset = partial(self._run, config.reset) if config.reset else None
        self.clean_up = partial(self._run, config.clean_up) if config.clean_up else None
        self.skip = config.skip

    def start(self, settings: Settings) -> None:
        __tracebackhide__ = True
        self._started = Service(self._config, settings, self._stack)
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
        return Project(name, {"slug": name} | self._service.run(self._config.create_project, given))

    def publish(self, project: Project, slug: str) -> Answer:
        return self._ask(self._config.publish, project, slug)

    def status(self, project: Project) -> Status:
        endpoint = self._config.status
        reply = self._service.send(endpoint.request, project.values)
        status = endpoint.read(reply)
        for place in endpoint.places:
            self._found[place] = self._found.get(place) or place.find(reply) is not MISSING
        return status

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

    def _ask(self, endpoint: PublishEndpoint, project: Project, slug: str) -> Answer:
        return endpoint.read(self._send_publish(endpoint.request, project, slug))

    def _send_publish(self, request: Request, project: Project, slug: str) -> Reply:
        project.values["slug"] = slug
        return self._service.send(request, {**project.values, "slug": slug}, patient=True)

    def _publish_as_agent(self, project: Project, slug: str) -> Answer:
        assert self._config.agent
        return self._ask(self._config.agent, project, slug)

    def _publish_as_workspace(self, project: Project, slug: str) -> Status:
        endpoint = self._config.workspace
        assert endpoint
        return endpoint.read(self._send_publish(endpoint.request, project, slug))

    def _advance(self, race_db: object, delta: timedelta) -> None:
        self._service.run(self._config.advance, durations("elapsed", delta.total_seconds()))

    def _run(self, steps: list[Step]) -> None:
        self._service.run(steps, {})


def load_target(path: Path) -> HttpTarget:
    """Read and check a configuration. Nothing is started."""
    return HttpTarget(read_config(path))
