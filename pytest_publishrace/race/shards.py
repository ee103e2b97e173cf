"""Splits one search so that each distinct order has exactly one owner. No I/O.

Steps that write the most contested resource all conflict, so equivalent orders agree on which
of them comes k-th, and on its history. That step names the owner. Every shard runs the serial
orders and the sweep first, and so picks the same resource and the same k.
"""

import zlib
from collections import Counter

from pytest_publishrace.race.model import Event, Model, State


class Share:
    def __init__(self, index: int, count: int) -> None:
        self.index, self.count = index, count
        self.basis = ""
        """Shards add up only if they agree on this."""
        self._resource = self._cut = 0

    def forget(self) -> None:
        self.basis, self._resource, self._cut = "", 0, 0

    def fix_cut(self, model: Model) -> None:
        ends = [[event for last in end for event in _history(last)] for end in model.checked]
        writers = Counter(
            bit
            for events in ends
            for event in events
            for bit in _bits(
                event.footprint.writes & (2**256 - 1 if event.footprint.writes > 0 else 1)
            )
        )
        self._resource = min(writers, key=lambda bit: (-writers[bit], bit), default=1)
        fewest = min(sum(map(self.counts, events)) for events in ends)
        # Deep enough for many parts to a shard, and shallow enough to leave them most of the work.
        self._cut = max(1, min(fewest // 2, 4 + self.count.bit_length()))
        self.basis = f"{model.pruning.name} {writers[self._resource]} {self._cut}"

    def counts(self, event: Event) -> bool:
        return bool(event.footprint.writes & self._resource)

    def before_cut(self, turns: int) -> bool:
        return turns < self._cut

    def rejects(self, turns_before: int, turns: int, event: Event, state: State) -> bool:
        if not turns_before < turns == self._cut:
            return False
        # The positions of the counted steps in each lane are the same in all equivalent orders.
        lanes = sorted(self._trace(last) for last in state)
        return zlib.crc32(repr(lanes).encode()) % self.count != self.index

    def _trace(self, last: Event) -> list[tuple[int, int]]:
        return [(e.effect.signature, e.status) for e in _history(last) if self.counts(e)]


def _history(event: Event) -> list[Event]:
    events = []
    while event.previous:
        events.append(event)
        event = event.previous
    return events


def _bits(mask: int) -> list[int]:
    return [1 << index for index in range(mask.bit_length()) if mask >> index & 1]
