"""What happened in one run."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.postgres.proxy.values import parameters_of
from pytest_publishrace.race.outside import Call

StepKind = Literal["sql", "commit", "resume", "call", "fault"]


class Fault(NamedTuple):
    kind: str
    actor: int


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """One statement or call. "commit" is an implicit commit; "resume" ends a wait."""

    actor: str
    kind: StepKind
    request: Request | None = None
    call: Call | None = None
    note: str = ""
    begin: bytes = b""
    where: str = ""
    """The application's file and line, for an actor in this process."""
    forced: bool = False
    """The actor before this one could have gone on."""
    waits_for: str = ""
    """Who holds the lock that this statement waits for."""
    then: str = ""
    """What the actor did next, if it was neither a step nor its end."""

    @property
    def sql(self) -> str:
        request = self.request if self.kind == "sql" else None
        statement = request and (request.statement or request.parsed)
        return statement.sql.decode(errors="replace") if statement else ""

    @property
    def params(self) -> list[str]:
        return parameters_of(self.request) if self.request and self.kind == "sql" else []

    @property
    def text(self) -> str:
        if self.call and self.kind == "call":
            return f"{self.call.service}: {self.call.action} {self.call.detail}".strip()
        return self.sql or self.note

    @property
    def outcome(self) -> str:
        if self.waits_for:
            return f"waits for a lock held by {self.waits_for}"
        if self.call:
            return self.call.outcome
        request = self.request
        if request is None:
            return ""
        if request.error:
            return "error {}: {}".format(*request.error)
        word, _, count = (request.tags[-1].decode() if request.tags else "").rpartition(" ")
        if not count.isdigit():
            return _rows(request.rows) if request.rows else ""
        return _rows(int(count)) + ("" if word in ("SELECT", "FETCH") else " changed")

    def __repr__(self) -> str:
        return f"<Step {self.actor}: {' '.join(self.text.split())[:80]}>"


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"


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
