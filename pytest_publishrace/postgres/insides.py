"""Which statements have steps inside them, and at which of their gates they are held.

One run shows that a statement may have an inside, the next counts the points that it passes, and
from then on it is held at them. Other statements meet no shut gate.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from pytest_publishrace.engine.verdict import Note
from pytest_publishrace.postgres.footprints import ends_transaction
from pytest_publishrace.postgres.gates import Gates
from pytest_publishrace.postgres.locks import Locks
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.quiet import HELPER
from pytest_publishrace.postgres.routines import Reach, Routines

if TYPE_CHECKING:
    from pytest_publishrace.postgres.operations import Sent
    from pytest_publishrace.postgres.service import Postgres

FEW = 3
"""Of many rows, so many at the start of each write, and at the end of the statement, are steps."""
MOST_POINTS = 32
"""Past so many, only the last few are steps."""
MOST_COUNTED = 5000
"""To find the end of a longer statement would take too long in each run."""
_OBJECT_IN_USE = "55006"
_ALL = 2**62
_ROWS_WRITTEN = re.compile(rb"(?:INSERT \d+|UPDATE|DELETE|MERGE|COPY) (\d+)")
_FRAME = re.compile(r'^(?:PL/pgSQL|SQL) function "?(.*?)"? (line \d+|statement \d+)', re.MULTILINE)
_PLACES = {
    "write": "before a write to {table}",
    "row": "after writing row {row} of {table}",
    "check": "before the checks of row {row} of {table}",
}


@dataclass(eq=False)
class Passage:
    """One statement's way through the gates."""

    sent: Sent
    pid: int
    expected: int
    """The most points that it has been seen to pass, or 0 while they are only counted."""
    is_a_write: bool
    """Nothing of it comes before its first point, or after its last row."""
    points: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    last: tuple[str, str] = ("", "")
    row: int = 0
    place: str = ""
    has_gap: bool = False

    def comes_to(self, kind: str, table: str) -> bool:
        """Count a point, and say whether a step ends there."""
        follows_its_row = kind == "check" and self.last[0] == "row"
        self.row = self.row + 1 if self.last == (kind, table) else 1
        self.points, self.last = self.points + 1, (kind, table)
        self.kinds[kind] += 1
        is_an_end = self.points == 1 or (self.points == self.expected and kind == "row")
        if not self.expected or follows_its_row or (self.is_a_write and is_an_end):
            return False
        is_early = self.points <= MOST_POINTS and self.row <= FEW
        is_step = is_early or self.expected - FEW < self.points <= self.expected
        self.has_gap |= not is_step
        return is_step

    @property
    def is_too_long(self) -> bool:
        return self.points > (MOST_POINTS if self.expected > MOST_COUNTED else MOST_COUNTED)

    @property
    def skippable(self) -> int:
        """How many of the next points are certain to end no step."""
        if self.points >= self.expected and (not self.expected or self.points >= MOST_POINTS):
            return _ALL
        return max(self.expected - FEW - self.points, 0) if self.points >= MOST_POINTS else 0


class Insides:
    def __init__(self, postgres: Postgres, gates: Gates) -> None:
        self._postgres, self._gates, self._habits = postgres, gates, postgres.habits
        self._routines = Routines(postgres.monitor)
        self._reaches: dict[int, Reach] = {}
        self.passages: dict[Link, Passage] = {}
        self._keys_locked = 0
        """Tables in which the check of a foreign key may have to wait."""
        self._impatient: set[int] = set()
        self._row_lockers: dict[int, int] = {}
        """The tables of each query that has locked several rows."""

    def reach_of(self, sent: Sent) -> Reach:
        # Scripts that differ only in quoted text have one signature.
        sql = sent.whole.sql
        key = hash(sql) if ";" in sql or "DO" in sql[:8].upper() else sent.whole.signature
        if key not in self._reaches:
            self._reaches[key] = self._routines.reach_of(sql.encode()) if sql else Reach()
        return self._reaches[key]

    def catches(self, sent: Sent, error: str) -> bool:
        return error in self.reach_of(sent).catches

    def enter(self, sent: Sent) -> None:
        """Before its request is sent."""
        expected, link = self._habits.splits.get(sent.signature), sent.link
        if expected is None or link.closed or sent.request.only_prepares:
            return
        if sent.signature in self._impatient:
            return self._habits.remark(Note.COARSE, f"{sent.text}, whose timeout is short,")
        is_a_write = self.reach_of(sent).is_a_write or _commits(sent)
        self.passages[link] = passage = Passage(sent, link.pid, expected, is_a_write)
        link.on_gate = partial(self._on_gate, passage)
        self._gates.shut(passage.pid)

    def go_on(self, link: Link) -> None:
        passage = self.passages[link]
        if link.held_inside:
            link.held_inside = False
            self._gates.let_through(passage.pid, passage.skippable)
            link.pump()
        elif not link.closed:  # its statement_timeout fired only because it was held
            self._impatient.add(passage.sent.signature)
            self._habits.lessons += 1

    def leave(self, link: Link) -> None:
        """Its request has been answered."""
        if not (passage := self.passages.get(link)):
            return
        self.let_go(link)
        sent, kinds = passage.sent, passage.kinds
        if passage.has_gap:
            ends = "first" if passage.is_too_long else "first and last"
            self._habits.remark(Note.COARSE, f"all but the {ends} few rows of {sent.text}")
        elif not passage.points and sent.request.changed_rows:
            self._habits.remark(Note.COARSE, sent.text)
        if _commits(sent):
            has_inside = passage.points > 1
        else:
            has_parts = self.reach_of(sent).has_parts and kinds["write"] > 1
            has_inside = not passage.is_a_write or has_parts or kinds["row"] > 1
        self._habits.learn_split(sent.signature, passage.points * has_inside)

    def let_go(self, link: Link) -> None:
        if passage := self.passages.pop(link, None):
            link.on_gate, link.held_inside = None, False
            self._gates.open(passage.pid)
            link.pump()

    def cancel(self, link: Link) -> None:
        """End a statement that is held, so that nothing more of it counts."""
        if link.held_inside:
            link.cancel()
            link.held_inside = False
            link.pump()
            self._postgres.wait(lambda: not link.busy, self._habits.limit)
        self.let_go(link)

    def cancel_all(self) -> None:
        for link in [link for link in self.passages if link.held_inside]:
            self.cancel(link)

    def look_at(self, sent: Sent, before: Locks) -> None:
        """After its answer: see whether it may have an inside."""
        reach, use, tags = self.reach_of(sent), sent.use, sent.request.tags
        if _commits(sent):
            may_wait = before.checked_at_commit & self._keys_locked and use.rows_written > 1
            has_inside = before.checked_at_commit < 0 or bool(may_wait)
        else:
            rows = sum(int(found[1]) for tag in tags if (found := _ROWS_WRITTEN.fullmatch(tag)))
            is_copy = any(tag.startswith(b"COPY") for tag in tags)
            has_inside = (rows > 1 or reach.writes_inside) and not is_copy
            use.rows_written += 2 if has_inside else rows
            self._keys_locked |= use.locks.claimed * reach.locks_keys
            if is_copy and rows > 1 and use.locks.written:
                self._habits.remark(Note.COARSE, "a COPY")
            if reach.locks_rows and sent.request.rows > 1:
                self._note_row_locks(sent, reach)
            if has_inside and use.locks.written & self._gates.left_out:
                self._habits.remark(
                    Note.COARSE, f"each write to a table with no gates in {sent.sql}"
                )
            if reach.is_coarse:
                self._habits.remark(
                    Note.COARSE, f"each run of reads, locks and commits inside {sent.sql}"
                )
        if has_inside:
            self._habits.learn_split(sent.signature, 0)
        error, gates = sent.request.error, self._gates
        if error and error[0] == _OBJECT_IN_USE and self._habits.splits and gates.in_commits:
            gates.in_commits = False
            self._habits.remark(Note.COARSE, "each COMMIT with its deferred checks")
            self._habits.lessons += 1

    def _note_row_locks(self, sent: Sent, reach: Reach) -> None:
        """No trigger fires between them, which matters if two queries differ in their order."""
        tables = self._row_lockers[sent.signature] = sent.use.locks.claimed
        if not reach.is_sorted or sum(bool(t & tables) for t in self._row_lockers.values()) > 1:
            self._habits.remark(Note.COARSE, f"locking the rows of {sent.sql}")

    def _on_gate(self, passage: Passage, raw: bytes) -> None:
        fields = wire.fields_of(raw)
        waits, kind, table = fields[b"M"].split(" ", 2)
        is_step = passage.comes_to(kind, table)
        if passage.is_too_long:
            passage.has_gap, passage.sent.link.on_gate = True, None
            self._gates.open(passage.pid)
        elif waits != "t":
            passage.has_gap |= is_step
        elif is_step:
            frames = _FRAME.findall(fields.get(b"W", ""))
            frame = next((f" in {name}, {at}" for name, at in frames if HELPER not in name), "")
            place = _PLACES[kind].format(table=table, row=passage.row)
            passage.place = place + frame.replace("inline_code_block", "the DO block")
            passage.sent.link.held_inside = True
        else:
            self._gates.let_through(passage.pid, passage.skippable)


def _commits(sent: Sent) -> bool:
    return sent.kind == "commit" or ends_transaction(sent.request)
