"""Splits one search so that each distinct order has exactly one owner. No I/O.

Steps that write the most contested resource all conflict, so equivalent orders agree on who
takes the first k of them. That sequence names the owner. Every shard runs the serial orders and
the sweep first, and so picks the same resource and the same k.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence

from pytest_publishrace.race.model import Event, Model

Turns = tuple[int, ...]
"""The lanes that have written the contested resource, in order."""


class Share:
    def __init__(self, index: int, count: int) -> None:
        self.index, self.count = index, count
        self.basis = ""
        """Shards add up only if they agree on this."""
        self._resource = self._cut = 0
        self._groups: Sequence[int] = ()

    def forget(self) -> None:
        self.basis, self._resource, self._cut = "", 0, 0

    def fix_cut(self, model: Model) -> None:
        ends = [[event for last in end for event in _history(last)] for end in model.checked]
        writers: defaultdict[int, list[int]] = defaultdict(list, {1: []})
        for event in (event for events in ends for event in events):
            for bit in _bits(max(event.footprint.writes, 0)):
                writers[bit].append(event.effect.signature)
        # Bits are numbered as they are met, so a tie must be broken by something else.
        rank = {bit: (len(steps), _digest(sorted(steps))) for bit, steps in writers.items()}
        self._resource, self._groups = max(rank, key=rank.__getitem__), model.groups
        fewest = min(sum(map(self._counts, events)) for events in ends)
        # Deep enough for many parts to a shard, and shallow enough to leave them most of the work.
        self._cut = max(1, min(fewest // 2, 5 + self.count.bit_length()))
        self.basis = f"{model.pruning.name} {rank[self._resource]} {self._cut}"

    def before_cut(self, turns: Turns) -> bool:
        return len(turns) < self._cut

    def turns_after(self, turns: Turns, lane: int, event: Event) -> Turns:
        return (*turns, lane) if self.before_cut(turns) and self._counts(event) else turns

    def owns(self, turns: Turns) -> bool:
        if not turns or self.before_cut(turns):
            return True
        # Twins are named by their first turn, so that mirror images have the same owner.
        groups = self._groups
        names = [(groups[lane % len(groups)], turns.index(lane)) for lane in turns]
        return _digest(names) % self.count == self.index

    def _counts(self, event: Event) -> bool:
        return bool(event.footprint.writes & self._resource)


def _history(event: Event) -> list[Event]:
    events = []
    while event.previous:
        events.append(event)
        event = event.previous
    return events


def _bits(mask: int) -> list[int]:
    return [1 << index for index in range(mask.bit_length()) if mask >> index & 1]


def _digest(value: object) -> int:
    # The low bits of a CRC are linear in the input, and would split similar sequences unevenly.
    return zlib.crc32(repr(value).encode()) * 2654435761 % 2**32 >> 8
