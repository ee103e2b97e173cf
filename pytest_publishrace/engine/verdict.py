"""What a race has shown. The words are made from the data, and nothing reads them back."""

from collections.abc import Generator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple


class Stop(Enum):
    """Why no more runs were made."""

    EXHAUSTED = auto()
    BUDGET = auto()
    SAMPLED = auto()
    REPLAYED = auto()
    BLOCKED = auto()
    """The replayed order is now held up by a lock."""
    FAILED = auto()


class Assumption(Enum):
    """A reason why some orders were not run. With one, a search is not complete."""

    BACKGROUND = "background work that touches the actors' data was not tried in every order: {}"
    POLL = "a loop whose length varies was taken for a poll, so its end was not tried early: {}"
    TIMEOUT = "some orders could not be run, as a timeout fired while others were held, after: {}"
    CHANCE = "some orders could not be run, as chance kept turning them aside at: {}"
    OUTLASTED = "this went on after its run had ended, so the rest of it was not ordered: {}"
    SILENT = "actor {} sent nothing in any run"
    BROKEN = "this failed in every run, so it raced nothing: {}"
    BYPASS = "writes that did not pass the proxy were not ordered: {}"


class Note(Enum):
    """What else a reader should know."""

    FAULTS = "with the faults {}"
    UNPRUNED = "not pruned, as {}"
    SAMPLED = "a burst only samples the orders"
    BACKGROUND = "background work that touches none of the actors' data was not ordered"
    TICKS = "background work was ordered for one tick: {}"
    NAMED = "as asked, this was not ordered: {}"
    SERIAL = "but the application never let the actors' steps interleave"
    CHANCE = "chance has a part, and each order was tried with one draw: {}"
    COARSE = "{} was one step"
    NOT_FIRED = "{} was not made to fire"
    UNCOMMITTED = "a connection had uncommitted changes before the race, which no other can see"
    OUTDATED = "the schedule {} no longer fits the code, which now runs other statements"
    UNSUITED = "the schedule {} was not replayed: it does not fit this race's actors or faults"


_ROUTINE = (Note.FAULTS, Note.UNPRUNED, Note.SAMPLED, Note.BACKGROUND, Note.TICKS)
LONGEST_SUBJECT = 160


class Remark(NamedTuple):
    kind: Assumption | Note
    subject: str = ""

    def __str__(self) -> str:
        subject = " ".join(self.subject.split())
        if len(subject) > LONGEST_SUBJECT:
            subject = f"{subject[: LONGEST_SUBJECT // 2]} ... {subject[-LONGEST_SUBJECT // 2 :]}"
        return str(self.kind.value).format(subject)


@dataclass
class Report:
    schedules: int = 0
    """Runs made."""
    stop: Stop | None = None
    switches: int | None = None
    """Every order with up to this many forced switches was tried."""
    remarks: list[Remark] = field(default_factory=list)
    spread: float | None = None
    """For a burst: seconds from the first actor's start to the last one's, median of the rounds."""
    failed_rounds: int = 0
    actors: int = 0
    detail: str = ""
    """A failure's headline, or where a replay now blocks."""

    @property
    def assumptions(self) -> list[Remark]:
        return [remark for remark in self.remarks if isinstance(remark.kind, Assumption)]

    @property
    def complete(self) -> bool:
        """Every distinct order was tried."""
        return self.stop is Stop.EXHAUSTED and not self.assumptions

    @property
    def is_routine(self) -> bool:
        """It says no less than its method promises."""
        ended = self.stop in (Stop.EXHAUSTED, Stop.SAMPLED)
        return ended and all(remark.kind in _ROUTINE for remark in self.remarks)

    @property
    def verdict(self) -> str:
        runs = plural(self.schedules, "run")
        match self.stop:
            case Stop.EXHAUSTED if self.assumptions:
                return f"no failure in {runs}, but not every order was tried"
            case Stop.EXHAUSTED:
                return f"every order tried, in {runs}"
            case Stop.BUDGET:
                switches = plural(self.switches or 0, "forced switch")
                return f"every order with up to {switches} tried; the budget of {runs} ended"
            case Stop.SAMPLED:
                return (
                    f"{self.failed_rounds} of {plural(self.schedules, 'round')} failed, with "
                    f"{self.actors} actors and a spread of {(self.spread or 0) * 1000:.2f} ms"
                )
            case Stop.REPLAYED:
                return "replayed: the same statements ran in the same order, and passed"
            case Stop.BLOCKED:
                return f"replayed and passed: the order now blocks {self.detail}"
        return self.detail

    @property
    def notes(self) -> list[str]:
        return [str(remark) for remark in self.remarks]

    @property
    def summary(self) -> str:
        return "; ".join([self.verdict, *self.notes])

    def __str__(self) -> str:
        return self.summary

    if TYPE_CHECKING:  # in an async test, a race gives something that must be awaited

        def __await__(self) -> Generator[Any, None, "Report"]: ...


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun[-1] == 'h' else 's'}"
