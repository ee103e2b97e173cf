"""A lane is one line of work: an actor, or something that an actor runs beside itself."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.race.outside import Call
from pytest_publishrace.race.runtime.actors import Actor
from pytest_publishrace.race.runtime.tickets import Ticket
from pytest_publishrace.race.scheduler.habits import Site
from pytest_publishrace.race.search.model import Status
from pytest_publishrace.race.timeline import Step


class Stuck(Exception):
    """The run cannot end."""


@dataclass(slots=True)
class Silence:
    place: Hashable
    site: Site
    since: float
    patience: float
    owes_an_answer: bool
    passed_over_at: float | None = None


@dataclass(slots=True, eq=False)
class Lane:
    index: int
    actor: Actor
    group: int
    is_main: bool = True
    started: bool = False
    ticket: Ticket | None = None
    link: Link | None = None
    """Where its statement is blocked, or uncommitted, or has a reply to deliver."""
    request: Request | None = None
    blockers: frozenset[int] = frozenset()
    silence: Silence | None = None
    last_signature: int = 0
    last_step: Step | None = None
    calls: list[Call] = field(default_factory=list)
    crashed: bool = False
    frozen: bool = False
    polling: bool = False
    seen_ever: set[Hashable] = field(default_factory=set)
    seen_lately: set[Hashable] = field(default_factory=set)

    @property
    def is_idle(self) -> bool:
        return self.started and not self.ticket and not self.link

    @property
    def owes_an_answer(self) -> bool:
        return self.is_main and self.actor.running

    @property
    def position(self) -> tuple[int, int]:
        return self.group, self.last_signature

    @property
    def status(self) -> Status:
        if not self.started:
            return Status.NEW
        if self.blockers:
            return Status.BLOCKED
        if not self.ticket and not self.link:
            return Status.STALLED if self.silence and self.silence.owes_an_answer else Status.DONE
        if self.frozen or (self.ticket and self.ticket.outlasting):
            return Status.LATE
        return Status.POLLING if self.polling else Status.READY
