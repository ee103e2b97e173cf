"""What an operation reads and changes. Resources are bits. No I/O."""

from typing import NamedTuple

STARTING = 1
"""Written by an actor's start, where the order of starts tells identical callables apart."""


class Footprint(NamedTuple):
    reads: int = 0
    writes: int = 0

    def conflicts(self, other: "Footprint") -> bool:
        return bool(self.writes & (other.reads | other.writes) or other.writes & self.reads)

    def union(self, other: "Footprint") -> "Footprint":
        return Footprint(self.reads | other.reads, self.writes | other.writes)


NOTHING = Footprint()
EVERYTHING = Footprint(-1, -1)


class Resources:
    """Hands out the bits, to all the services of one race."""

    RESERVED = 3
    """The lowest bits are for constants such as STARTING."""

    def __init__(self) -> None:
        self._bits: dict[object, int] = {}

    def bit(self, name: object) -> int:
        """The next higher bit is the caller's too."""
        return self._bits.setdefault(name, 1 << self.RESERVED + 2 * len(self._bits))
