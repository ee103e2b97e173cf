"""Lets time pass for the claims, and not for the login of the contract's own user.

Names say nothing of what a column is for, so times are told apart by who wrote them:

- What publishing adds gets older.
- What was there before the first project, and publishing leaves alone, stays as it is.
- The rest may be a claim or a login: a new project's rows, and older rows whose times a publish
  moves. Those columns are tried out on a spare project, and stay if the user needs them to.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TypeVar

from pytest_publishrace.postgres.clock import (
    Cells,
    Column,
    Times,
    advance,
    filled,
    make_older,
    stored_times,
)
from pytest_publishrace.postgres.quiet import Connection
from pytest_publishrace.postgres.snapshot import Snapshot

Project = TypeVar("Project")
Visit = Callable[[], None]
_LONGER_THAN_ANY_RUN = timedelta(days=366)
_ABSENCES = timedelta(minutes=20), timedelta(minutes=2)


class Logins:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._found = False
        self._spared: dict[Column, set[str]] = defaultdict(set)
        self._of_projects: set[Column] = set()
        """The columns in which each new project gets a login of its own."""
        self._postdated: set[Column] = set()

    def advance(self, delta: timedelta) -> None:
        advance(self._connection, delta, self._spared)

    @contextmanager
    def creating(self) -> Iterator[None]:
        """A project is made inside the block."""
        if not self._of_projects:
            yield
            return
        before = self._times(self._of_projects)
        yield
        added = _added(before, self._times(self._of_projects))
        self._spare(added)
        if postdated := {column: added[column] for column in self._postdated & added.keys()}:
            make_older(self._connection, postdated, -_LONGER_THAN_ANY_RUN)

    def find(self, create: Callable[[], Project], visit: Callable[[Project], None]) -> None:
        """Once, before any project exists. `visit` publishes, and raises if it is refused."""
        if self._found:
            return
        self._found = True
        first = self._times()
        self._spare(filled(first))
        with suppress(Exception):  # the checks will meet the same failure, and explain it
            again = partial(visit, create())
            created = _added(first, self._times())
            if first or created:
                again()
                self._settle_doubts(first, created, again)
                self._postdate_renewals(again)

    def _settle_doubts(self, first: Times, created: Cells, visit: Visit) -> None:
        moved = _moved(first, self._times(set(first)))
        doubted = {**created, **{c: {*first[c], *created.get(c, ())} for c in moved}}
        needed = []
        if doubted and not self._lets_in(visit, doubted, _LONGER_THAN_ANY_RUN):
            visit()  # It raises if the refusal has nothing to do with time.
            for column, rows in doubted.items():
                if not self._lets_in(visit, {column: rows}, _LONGER_THAN_ANY_RUN):
                    needed.append(column)
        for column in moved:
            self._spared.pop(column)
        self._spare({column: doubted[column] for column in needed})
        self._of_projects = created.keys() & needed

    def _postdate_renewals(self, visit: Visit) -> None:
        """Many sessions are renewed once they are a minute old by the real clock.

        That would change a request's statements in the middle of a search. So the times that the
        application renews after an absence are moved to the future.
        """
        spared = {column: rows for column, rows in self._spared.items() if rows}
        renewed: dict[Column, set[str]] = {}

        def come_back() -> None:
            before = self._times(set(spared))
            visit()
            renewed.update({c: spared[c] for c in _moved(before, self._times(set(before)))})

        for absence in _ABSENCES if spared else ():
            if self._lets_in(come_back, spared, absence):
                untouched = {c: rows for c, rows in spared.items() if c not in renewed}
                make_older(self._connection, untouched, -absence)
                if renewed and self._lets_in(visit, renewed, -_LONGER_THAN_ANY_RUN):
                    self._postdated = set(renewed)
                return

    def _lets_in(self, visit: Visit, cells: Cells, older: timedelta) -> bool:
        """Make these times older, and put them back if the user is then refused."""
        with closing(Snapshot(self._connection)) as snapshot:
            try:
                make_older(self._connection, cells, older)
                visit()
            except Exception:
                snapshot.restore()
                return False
        return True

    def _times(self, columns: set[Column] | None = None) -> Times:
        return stored_times(self._connection, columns)

    def _spare(self, cells: Cells) -> None:
        for column, rows in cells.items():
            self._spared[column].update(rows)


def _added(before: Times, after: Times) -> dict[Column, set[str]]:
    added = {column: rows.keys() - before.get(column, ()) for column, rows in after.items()}
    return {column: rows for column, rows in added.items() if rows}


def _moved(before: Times, after: Times) -> list[Column]:
    return [
        column
        for column, rows in after.items()
        if any(before[column].get(row, time) != time for row, time in rows.items())
    ]
