"""What a statement could have read and changed, judged by the locks it left. No I/O.

A table has two bits: its committed rows, and its row locks and uncommitted rows.
"""

from typing import NamedTuple

from pytest_publishrace.engine.footprint import EVERYTHING, Footprint

ADVISORY = 2
"""Every statement reads this, because a failed pg_try_advisory_lock leaves no trace."""
ANY_SEQUENCE = 4
"""Read by each use of a sequence, so that a step can conflict with them all."""


class Locks(NamedTuple):
    """All that one backend holds or waits for. It grows until the transaction ends."""

    read: int = 0
    claimed: int = 0
    """Tables whose rows it may have locked or written."""
    written: int = 0
    checked_at_commit: int = 0
    """Tables that a deferred foreign key will look at."""
    sequences: int = 0
    advisory: frozenset[tuple[bytes | None, ...]] = frozenset()
    has_xid: bool = False
    waiting: bool = False
    unknown: bool = False
    """It holds something whose effect on others we cannot name."""
    keeps_snapshot: bool = False

    @property
    def wrote(self) -> bool:
        return self.has_xid and bool(self.claimed or self.unknown)

    def of_statement(self, before: "Locks") -> Footprint:
        if self.unknown or before.unknown:
            return EVERYTHING
        row_locks = (self.claimed | before.claimed) << 1
        writes = self.sequences | (row_locks if self.has_xid or self.waiting else 0)
        if self.advisory != before.advisory:
            writes |= ADVISORY
        # A snapshot fixes what later statements will see, in tables that it has not yet named.
        reads = -1 if self.keeps_snapshot else ADVISORY | self.read | before.read | row_locks
        return Footprint(reads | ANY_SEQUENCE * bool(self.sequences), writes)

    def of_error(self, before: "Locks") -> Footprint:
        """Its locks went with it, and so did its writes, but for those that nothing undoes."""
        writes = ANY_SEQUENCE | ADVISORY * bool(self.advisory)
        return EVERYTHING if self.unknown else before.of_rollback().union(Footprint(-1, writes))

    def of_rollback(self) -> Footprint:
        return self._replace(written=0, checked_at_commit=0).of_commit()

    def of_commit(self) -> Footprint:
        if self.unknown:
            return EVERYTHING
        writes = ADVISORY if self.advisory else 0
        if self.has_xid:
            writes |= self.written | (self.claimed | self.checked_at_commit) << 1
        return Footprint(ADVISORY | self.checked_at_commit, writes)
