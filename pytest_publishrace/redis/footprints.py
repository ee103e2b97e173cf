"""Which commands conflict: those that share a key that one of them may write. No I/O."""

from collections.abc import Hashable

from pytest_publishrace.engine.footprint import Footprint
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.redis.commands import Command

_ANY, _CHANNELS, _NEW = "any key", "channels", "new keys"


class Footprints:
    def __init__(self, habits: Habits) -> None:
        self._habits = habits
        self._seen: set[Hashable] = set()
        self._lasting: set[Hashable] | None = None
        """Once keys are known to be made up anew in each run: the only ones told apart."""

    def of(self, command: Command, memo: Hashable = None) -> tuple[Footprint, Hashable]:
        """`memo` is what this gave when the command last had the same causes."""
        reads: set[Hashable] = {_ANY, *map(self._name, command.watched)}
        writes: set[Hashable] = set()
        for part in command.parts:
            keys = (self._name((command.database, key)) for key in part.keys)
            (writes if part.may_write else reads).update(keys)
            writes.update([_ANY] * part.reaches_any_key + [_CHANNELS] * part.uses_channels)
        names = frozenset(reads | writes)
        if isinstance(memo, frozenset) and memo != names:
            # Two runs' names for the same thing would pass for two things that do not conflict.
            before = self._lasting
            self._lasting = (self._seen if before is None else before) - (memo ^ names)
            self._habits.lessons += self._lasting != before
        return Footprint(self._bits(reads), self._bits(writes)), names

    def _name(self, key: Hashable) -> Hashable:
        if self._lasting is None:
            self._seen.add(key)
            return key
        return key if key in self._lasting else _NEW

    def _bits(self, names: set[Hashable]) -> int:
        return sum(self._habits.resources.bit(("redis", name)) for name in names)
