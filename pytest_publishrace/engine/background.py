"""What the application does unasked, as far as there is evidence. No I/O.

A tick is what a poller or a heartbeat does each time that it wakes. Its first operation opens it.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from pytest_publishrace.engine.footprint import NOTHING, Footprint
from pytest_publishrace.engine.service import Operation


@dataclass
class Unordered:
    """All that was let pass with one opener."""

    text: str
    footprint: Footprint = NOTHING


class Background:
    def __init__(self) -> None:
        self.signatures: set[int] = set()
        self.openers: set[int] = set()
        self.named: set[int] = set()
        """The user has said that these are background."""
        self.pollers = Counter[int]()
        """The openers that came while no actor had work, and how many come at once."""
        self.period = 0.0
        """Of the slowest of those."""
        self.threads: set[int] = set()
        """Those of this process that have sent nothing else."""
        self._idle: dict[int, set[Hashable]] = {}
        """How its operations go when there is nothing to do."""
        self.tried: set[int] = set()
        """Came on a timer beside an actor, and was left to run to see whether it ends."""
        self.has_had_work = False
        self.unordered: dict[int, Unordered] = {}

    def learn(self, tick: Iterable[Operation], openers: Iterable[int]) -> None:
        self.openers.update(openers)
        for operation in tick:
            self.signatures.add(operation.signature)
            self._idle.setdefault(operation.signature, set()).add(operation.course)

    def take_on_trust(self, opener: int) -> None:
        """Its first tick will show how it goes when idle."""
        self.signatures.add(opener)
        self.openers.add(opener)

    def is_news(self, operation: Operation) -> bool:
        return operation.course not in self._idle.get(operation.signature, ())

    def has_news(self, tick: list[Operation]) -> bool:
        if tick[0].signature in self.openers - self._idle.keys():
            self.learn(tick, [])
        return any(map(self.is_news, tick))

    def record(self, tick: list[Operation]) -> None:
        unordered = self.unordered.setdefault(tick[0].signature, Unordered(tick[0].text))
        for operation in tick:
            unordered.footprint = unordered.footprint.union(operation.footprint)

    def conflicts(self, touched: Footprint) -> list[int]:
        return [s for s, work in self.unordered.items() if work.footprint.conflicts(touched)]
