"""All that the contract knows of an application."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, Protocol, Self

from pytest_publishrace.app.variables import PATIENCE, STALE_AFTER
from pytest_publishrace.app.variables import Settings as Settings
from pytest_publishrace.orchestrator.routes import Routes

ACCEPTED = "accepted"
"""The caller got the build. It has succeeded, or goes on in the background."""
FAILED = "failed"
"""The caller got the build, and it failed."""
IN_PROGRESS = "publish_in_progress"
SLUG_TAKEN = "slug_taken"
WAIT = "wait"
"""For agents only: told to wait for the running build."""


@dataclass(frozen=True)
class Answer:
    """What one caller was told."""

    outcome: str
    """`accepted`, `failed`, `publish_in_progress` or `slug_taken`; any other text is an error."""
    deployment_id: object = None
    """The deployment that the answer names. Ids are compared as text."""
    detail: str = ""
    """Shown in failures."""

    @property
    def won(self) -> bool:
        return self.outcome in (ACCEPTED, FAILED)

    def __str__(self) -> str:
        which = "" if self.deployment_id is None else f" (deployment {self.deployment_id})"
        return f"{self.outcome}{which}" + (f": {self.detail!r}" if self.detail else "")


@dataclass(frozen=True)
class Status:
    """What a user sees of a project. Before its first publish, that is `Status()`."""

    building: bool = False
    live: bool = False
    """Some release is being served."""
    error: str | None = None
    """The error on show, if any."""
    deployment_id: object = None
    """The latest deployment."""

    @property
    def healthy(self) -> bool:
        return self.live and not self.building and not self.error

    def __str__(self) -> str:
        building = "building" if self.building else "not building"
        error = f"error {self.error!r}" if self.error else "no error"
        return f"{building}, {'live' if self.live else 'not live'}, {error}"


class Target(Protocol):
    """An application under test. `Extras` lists what else it may have.

    One start serves many checks, each with projects of its own. `start` may be called again
    after `stop`, with a new database. `publish` and `status` are called from many threads.
    """

    def start(self, settings: Settings) -> None:
        """Create the schema, and return when the application is ready."""

    def stop(self) -> None:
        """Also called after a `start` that raised."""

    def create_project(self, name: str, owner_email: str) -> Any:
        """Return whatever `publish` and `status` need to name the project."""

    def publish(self, project: Any, slug: str) -> Answer:
        """Return when the application answers: at the end of the build, or at once."""

    def status(self, project: Any) -> Status: ...


@dataclass(frozen=True)
class Extras:
    """The optional attributes of a target. One that is missing or None has the value below."""

    routes: Routes = field(default_factory=Routes)
    """How the application talks to its orchestrator."""
    stale_after: float = STALE_AFTER
    """The application's threshold in seconds, if it cannot take the one in `Settings`."""
    uses_timeout: bool = False
    """The application obeys `Settings.orchestrator_timeout` (part of rule 15)."""
    uses_redis: bool = False
    """The application wants `Settings.redis_url`."""
    failure_subject: str | None = None
    """Text in the subject of the "publish failed" mail to the project's owner (rule 13)."""
    publish_as_workspace: Callable[[Any, str], Status] | None = None
    """(project, slug): publish as the editor does, and return what it shows last (rule 14)."""
    publish_as_agent: Callable[[Any, str], Answer] | None = None
    """(project, slug): publish as an agent's tool does. A loser's outcome is `wait` (rule 14)."""
    instances: int = 1
    publish_on: Callable[[int, Any, str], Answer] | None = None
    """(n, project, slug): publish through instance n, counted from 0."""
    clean_up: Callable[[], None] | None = None
    """Run the job that clears away dead builds, if that is not part of a publish (rule 9)."""
    advance: Callable[[Any, timedelta], None] | None = None
    """(race_db, delta): let time pass, in place of making the stored times older."""
    reset: Callable[[], None] | None = None
    """Forget in-memory state. Called before each run of a race, and when an owner dies."""
    log: Callable[[], str] | None = None
    """The application's output since the last call, shown when a check fails."""
    assert_running: Callable[[], object] = bool
    """Raises if a process of the application has died. It is called all through each wait."""
    is_logged_out: Callable[[], bool] = bool
    """Whether the last call was refused for want of a login."""
    patience: float = PATIENCE
    """Seconds to wait for the application to answer, or to notice that a build has ended."""
    skip: Mapping[int, str] = field(default_factory=dict)
    """Rules that do not apply, each with the reason."""

    @classmethod
    def of(cls, target: Target) -> Self:
        found = {part.name: getattr(target, part.name, None) for part in fields(cls)}
        given: dict[str, Any] = {name: value for name, value in found.items() if value is not None}
        return cls(**given)
