"""What one race has learned about the application. No I/O."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from pytest_publishrace.engine.footprint import Resources
from pytest_publishrace.engine.search.model import Pruning
from pytest_publishrace.engine.verdict import Assumption, Note, Remark

BUSY_FACTOR = 3
Splits = Mapping[int, int]
"""For the signature of each operation that may be several steps: how many points it passes."""


class Habits:
    def __init__(self, timeout: float, prune: bool = True) -> None:
        self.timeout = timeout
        """How long silence may last."""
        self.limit = timeout * BUSY_FACTOR
        """How long visible work may."""
        self.resources = Resources()
        self._most_pruning = self.pruning = Pruning.FULL if prune else Pruning.NONE
        self.unpruned_because = ""
        self.twins_differ = False
        self.lessons = 0
        """Grows when something is learned that makes the earlier runs no guide."""
        self.has_reconsidered = False
        self.left_to_chance = False
        """In this run, a service made a choice that it may make otherwise next time."""
        self.acts_unseen = False
        """An actor reaches the data by a side door."""
        self.remarks: dict[Remark, None] = {}
        self.housekeeping: set[int] = set()
        """Signatures that come and go without touching any data."""
        self.rivals: dict[Hashable, int] = {}
        """For each thing that is built: the groups, as bits, that build it when they go first."""
        self.follows: defaultdict[Hashable, set[int]] = defaultdict(set)
        """The signatures that have come next after each position."""
        self.own_senders: set[int] = set()
        """Groups that have been seen to send from their own thread."""
        self.faults: Sequence[str] = ()
        """Those that the search injects."""
        self.splits: Splits = {}
        """In force for this run. An order means nothing without them."""
        self.known_splits: dict[int, int] | None = None
        """For the next run. None while an order is repeated, when nothing may be added."""

    def learn_split(self, signature: int, points: int) -> None:
        """With no points, the service is only to count them."""
        if self.known_splits is not None and points > self.known_splits.get(signature, -1):
            self.known_splits[signature] = points
            self.lessons += 1

    def remark(self, kind: Assumption | Note, subject: str = "") -> None:
        self.remarks[Remark(kind, subject)] = None

    def prune_less(self, pruning: Pruning, reason: str = "") -> bool:
        if pruning.value <= self.pruning.value:
            return False
        self.pruning, self.unpruned_because = pruning, reason
        self.lessons += 1
        return True

    def stop_pruning(self, reason: str) -> bool:
        """The actors affect each other in a way that no footprint shows."""
        return self.prune_less(Pruning.TWIN_STARTS, reason)

    def learn_that_twins_differ(self) -> None:
        self.lessons += not self.twins_differ
        self.twins_differ = True
        self.prune_less(Pruning.DISTINCT_TWINS)

    def reconsider(self) -> None:
        """The earlier runs were misread, so what was concluded from them goes."""
        self.lessons += 1
        self.has_reconsidered = True
        self.follows.clear()
        self.pruning, self.unpruned_because = self._most_pruning, ""
        if self.twins_differ:
            self.prune_less(Pruning.DISTINCT_TWINS)
