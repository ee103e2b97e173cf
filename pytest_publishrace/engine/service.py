"""What the engine asks of Postgres, or of anything else that actors talk to."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from math import inf
from typing import TYPE_CHECKING, Literal, NamedTuple

from pytest_publishrace.engine.footprint import NOTHING, Footprint

if TYPE_CHECKING:
    from pytest_publishrace.engine.habits import Habits

Kind = Literal["sql", "commit", "resume", "call", "fault"]
Endpoint = int | str
"""A port on loopback, or the path of a Unix socket."""


class Stuck(Exception):
    """The run cannot end."""


class Outcome(NamedTuple):
    """How far an operation got."""

    footprint: Footprint = NOTHING
    next: Operation | None = None
    """What is left of it, such as its commit or its reply."""
    holders: tuple[Holder, ...] = ()
    """It is blocked by these."""
    memo: Hashable = None
    """Handed back when it next has the same causes, so that the service need not ask again."""
    is_prelude: bool = False
    """Drivers send it only now and then, so it is part of the operation that `joins` it."""
    may_idle: bool = False
    """It waits for work, not for a lock. That blocks only a lane that owes an answer."""


class Holder(NamedTuple):
    lane: int | None
    """None for a connection outside the race."""
    has_left: bool = False
    """The lane's transaction is over, and what it took stayed with the connection."""


class Operation:
    """Something that the application has asked for, and that waits for its turn."""

    kind: Kind = "call"
    signature: int = 0
    """The same for two that differ only in their values."""
    port: int | None = None
    """The client's."""
    thread: int | None = None
    """The sender, where the service runs on its thread."""
    after: Operation | None = None
    """An earlier one of the same transaction or call, and so of the same lane."""
    outlasts: Hashable = None
    """For the end of a build: what is being built."""
    is_inside = False
    """It goes on with what a server has begun, whatever becomes of the actor."""
    lane: int | None = None
    """Set by the engine."""

    # What became of it
    faults: tuple[str, ...] = ()
    """Those of its own that could have struck."""
    wrote = False
    only_asks = False
    """It read no data and changed none, as when a driver asks about a type."""
    is_control = False
    """It only ends a transaction, or tries the connection."""
    footprint = NOTHING
    """After `let_pass`: of all that went with it."""
    call_name: tuple[str, str] | None = None
    """For a call whose effect no table shows: the service, and what was asked of it."""

    @property
    def answer(self) -> Hashable:
        """As much of it as must be the same after the same causes."""
        return None

    @property
    def course(self) -> Hashable:
        return self.signature, self.answer, self.wrote

    @property
    def error(self) -> str:
        return ""

    @property
    def is_malformed(self) -> bool:
        """It failed, and would whatever the data."""
        return False

    # For people
    begin = ""
    is_plain = False
    """A timeline may fold it away."""

    @property
    def text(self) -> str:
        raise NotImplementedError

    @property
    def sql(self) -> str:
        return ""

    @property
    def params(self) -> Sequence[str]:
        return ()

    @property
    def outcome(self) -> str:
        return ""

    @property
    def first_row(self) -> str:
        return ""

    # For the engine

    @property
    def values(self) -> int:
        """A hash of what its signature leaves out."""
        return 0

    @property
    def digest(self) -> int:
        """What a schedule records of it."""
        return self.signature

    @property
    def numbers(self) -> Hashable:
        """The keys that it named or found. They differ in one order only by chance."""
        return None

    @property
    def is_under_way(self) -> bool:
        """It has had its turn, and the application is still at work on it."""
        return False

    def joins(self, prelude: Operation) -> bool:
        return False

    def awaits_follow_up(self) -> bool:
        """Whether its caller has yet to come back, as it does to poll."""
        return False

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        """Return when it is done or blocked."""
        raise NotImplementedError

    def let_pass(self, alone: bool = False) -> None:
        """Send it on without waiting. Unless `alone`, the rest of its transaction goes with it."""
        raise NotImplementedError

    def refuse(self) -> None:
        """Its actor is dead: answer with an error, and let nothing of it count."""
        raise NotImplementedError


@dataclass(frozen=True)
class TableChanges:
    """An updated row is both removed and added."""

    removed: list[Row] = field(default_factory=list)
    added: list[Row] = field(default_factory=list)
    key: Sequence[str] = ()
    generated: Sequence[str] = ()
    """The columns that a sequence fills."""
    references: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The table and column that each foreign key column points to."""


Row = Mapping[str, str | None]
Changes = Mapping[str, TableChanges]
Offer = Callable[[Operation], None]


class Service:
    """The defaults suit one that has no sockets of its own and in which nothing blocks."""

    servers: Collection[Endpoint] = ()
    """Real servers, whose work it reports by itself."""

    # Between runs

    @contextmanager
    def saved(self) -> Iterator[Callable[[], None]]:
        """What brings the present state back, any number of times."""
        yield lambda: None

    def racing(self, habits: Habits) -> AbstractContextManager[object]:
        """For as long as a race lasts. It is entered once the application has come to rest."""
        return nullcontext()

    def changes(self) -> Changes:
        """What differs from the saved state."""
        return {}

    def advance(self, delta: timedelta) -> None:
        """Let time pass."""

    def before_run(self) -> None:
        """Nothing is under way, and `habits.splits` is set."""

    def audited(self) -> AbstractContextManager[object]:
        """Around some runs: look for what the actors did behind its back."""
        return nullcontext()

    def catch_up(self, timeout: float) -> Mapping[str, BaseException]:
        """With nothing held: finish what it owes the application. Return what failed, by name."""
        return {}

    def needs_cleaning(self) -> bool:
        """After the check: whether sessions may hold something, or have work on its way."""
        return False

    def clean_up(self, after_check: bool) -> None:
        """Undo what a run left in its sessions. The check may still look at some of it."""

    # While operations are held

    def held(self, offer: Offer, wake: Callable[[], None]) -> AbstractContextManager[object]:
        """Hand each operation to `offer`, from any thread. Those still held at the end go on."""
        raise NotImplementedError

    def fileno(self) -> int | None:
        """Readable when `poll` has work."""
        return None

    def poll(self) -> bool:
        """Handle what has come, and say whether there was anything."""
        return False

    def clients(self) -> Iterable[int]:
        """Their ports."""
        return ()

    def is_busy(self, for_long: bool) -> bool:
        """Whether it has work that will end by itself. Asking closely is worth it `for_long`."""
        return False

    def before_step(self) -> None:
        pass

    def after_step(self, alone: bool) -> tuple[Footprint, list[tuple[Operation, Outcome]]]:
        """What else the step touched, and the blocked operations that have moved.

        `alone` says that nothing has happened but the step itself. If no lane is blocked in
        one, as with an idle worker, what is left of it is work that the step has set going.
        """
        return NOTHING, []

    def has_woken(self) -> bool:
        """Whether a blocked operation has ended by itself."""
        return False

    def time_out(self) -> float:
        """Nobody can move, so end a wait whose time is up. Return when to ask again."""
        return inf

    def abandon(self, lanes: Collection[int]) -> None:
        """As if the process behind these lanes had gone."""

    def hang_up(self) -> None:
        """End every wait, since the run is being given up."""
