"""Splits one search so that each distinct order has exactly one owner. No I/O.

Steps that write the most contested resource all conflict, so equivalent orders agree on who
takes the first k of them, and on which conflicting steps of the others came before each. That
names a part of the search, and the name's hash picks its owner. Every shard runs the serial
orders and the sweep first, and so picks the same resource and the same k.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytest_publishrace.engine.footprint import STARTING, Footprint
from pytest_publishrace.engine.search.model import Event, Model


class Turn(NamedTuple):
    lane: int
    footprint: Footprint
    writes: int
    """Of the contested resource, up to and with this step."""


Turns = tuple[Turn, ...]
"""An order's steps as far as the cut."""


class Share:
    def __init__(self, index: int, count: int) -> None:
        self.index, self.count = index, count
        self.forget()

    def forget(self) -> None:
        self.basis = ""
        """Shards add up only if they agree on this."""
        self._resource = self._cut = 0
        self._groups: Sequence[int] = ()
        self._parts: set[int] = set()

    @property
    def parts(self) -> str:
        """Each shard that reaches its end has met every part, so those agree on this too."""
        return f"{_digest(sorted(self._parts)):x}"

    def fix_cut(self, model: Model) -> None:
        ends = [[event for last in end for event in _history(last)] for end in model.checked]
        # Where no write has a name, the steps that conflict with everything write this bit too.
        writers: defaultdict[int, list[int]] = defaultdict(list, {STARTING: []})
        for event in (event for events in ends for event in events):
            for bit in _bits(max(event.footprint.writes, 0)):
                writers[bit].append(event.effect.signature)
        # Each server numbers the bits as it meets them, so those that tie are taken as one.
        rank = {bit: (len(steps), _digest(sorted(steps))) for bit, steps in writers.items()}
        best, self._groups = max(rank.values()), model.groups
        self._resource = sum(bit for bit in rank if rank[bit] == best)
        fewest = min(sum(self._counts(event.footprint) for event in events) for events in ends)
        # Deep enough for many parts to a shard, and shallow enough to leave them most of the work.
        self._cut = max(1, fewest // 2)
        self.basis = f"{model.pruning.name} {best} {self._cut}"

    def before_cut(self, turns: Turns) -> bool:
        return _writes(turns) < self._cut

    def turns_after(self, turns: Turns, lane: int, event: Event) -> Turns:
        if not self.before_cut(turns):
            return turns
        writes = _writes(turns) + self._counts(event.footprint)
        return (*turns, Turn(lane, event.footprint, writes))

    def owns(self, turns: Turns) -> bool:
        if self.before_cut(turns):
            return True
        part = _digest(self._name(turns))
        self._parts.add(part)
        return part % self.count == self.index

    def _name(self, turns: Turns) -> object:
        marks: defaultdict[int, list[tuple[int, bool]]] = defaultdict(list)
        for index, write in enumerate(turns):
            if self._counts(write.footprint):
                for turn in turns[: index + 1]:
                    if turn.footprint.conflicts(write.footprint):
                        marks[turn.lane].append((write.writes, turn is write))
        # Lanes are named by their group, so that mirror images have the same owner.
        groups = self._groups
        return sorted((groups[lane % len(groups)], *marks[lane]) for lane in marks)

    def _counts(self, footprint: Footprint) -> bool:
        return footprint.writes & self._resource == self._resource


def _writes(turns: Turns) -> int:
    return turns[-1].writes if turns else 0


def _history(event: Event) -> list[Event]:
    events = []
    while event.previous:
        events.append(event)
        event = event.previous
    return events


def _bits(mask: int) -> list[int]:
    return [1 << index for index in range(mask.bit_length()) if mask >> index & 1]


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:8])
