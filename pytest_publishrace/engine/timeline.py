"""What happened in one run."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_publishrace.engine.service import Kind, Operation


class Fault(NamedTuple):
    kind: str
    actor: int


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """One statement or call. "commit" is an implicit commit; "resume" ends a wait."""

    actor: str
    operation: Operation
    where: str = ""
    """The application's file and line, for an actor in this process."""
    forced: bool = False
    """The actor before this one could have gone on."""
    waits_for: str = ""
    """Who holds the lock that this statement waits for."""
    then: str = ""
    """What the actor did next, if it was neither a step nor its end."""

    @property
    def kind(self) -> Kind:
        return self.operation.kind

    @property
    def sql(self) -> str:
        return self.operation.sql

    @property
    def params(self) -> list[str]:
        return list(self.operation.params)

    @property
    def text(self) -> str:
        return self.operation.text

    @property
    def outcome(self) -> str:
        if self.waits_for:
            return f"waits for a lock held by {self.waits_for}"
        return self.operation.outcome

    def __repr__(self) -> str:
        return f"<Step {self.actor}: {' '.join(self.text.split())[:80]}>"


@dataclass(repr=False)
class Run:
    """What `check` is given."""

    names: list[str]
    results: list[Any] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    fault: Fault | None = None
    errors: dict[str, BaseException] = field(default_factory=dict)
    stuck: str = ""
    """Who waits for what, if the run could not end."""

    def __repr__(self) -> str:
        return f"<Run of {len(self.steps)} steps, results={self.results!r}>"
