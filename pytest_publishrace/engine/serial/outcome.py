"""What one run came to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pytest_publishrace.engine.serial.facts import Fact, Place, Value, describe, outline, times_in
from pytest_publishrace.engine.service import Changes, Row, TableChanges

Column = tuple[str, str]
"""A table's name and a column's."""


@dataclass(frozen=True)
class Outcome:
    """Two equal outcomes get the same verdict. Unequal ones may still differ only in their ids."""

    facts: frozenset[tuple[Fact, int]]
    """Each with the number of times it holds."""
    new_ids: frozenset[tuple[Column, str]]
    """The values that sequences gave to new rows."""
    new_keys: frozenset[str]
    """The other primary keys of new rows."""
    old_values: frozenset[str]
    sources: frozenset[tuple[Column, Column]]
    """Where a column gets its ids: from the target of its foreign key, or from itself."""
    times: frozenset[tuple[Column, tuple[str, ...]]] = frozenset()
    """Those that were stored, which the facts leave out."""

    def outline(self) -> Counter[str]:
        """What is left when no value is compared."""
        return Counter(outline(fact) for fact, count in self.facts for _ in range(count))

    def values(self) -> list[Value]:
        return [v for fact, count in self.facts for v in fact * count if isinstance(v, Value)]


def outcome_of(
    results: Mapping[str, object],
    changes: Changes,
    calls: Iterable[tuple[str, str]] = (),
    twins: Iterable[Iterable[str]] = (),
) -> Outcome:
    """`calls` are (service, action) pairs; `twins` are groups of actors that may swap results."""
    labels = {name: " or ".join(group) for group in map(list, twins) for name in group}
    facts: Counter[Fact] = Counter()
    for name, result in results.items():
        label = labels.get(name, name)
        facts[f"{label} returned ", *describe(result, Place(label, (), in_table=False))] += 1
    facts.update((f"{service} got a call: {action}",) for service, action in calls)

    new_ids, new_keys, old_values = set(), set(), set()
    sources: dict[Column, Column] = {}
    times = defaultdict[Column, list[str]](list)
    for table, change in changes.items():
        facts.update(_row_facts(table, change))
        old = defaultdict(set)
        for row in change.removed:
            for column, value in row.items():
                old[column].add(value)
        old_values |= {value for values in old.values() for value in values if value}
        sources |= {(table, c): (table, c) for c in change.generated}
        sources |= {(table, c): (to[0], to[1]) for c, to in change.references.items()}
        for row in change.added:
            new = {c: v for c, v in row.items() if v and v not in old[c]}
            for column, text in new.items():
                times[table, column] += times_in(text)
            own = new.keys() - change.references.keys()
            new_ids |= {((table, c), new[c]) for c in own.intersection(change.generated)}
            new_keys |= {new[c] for c in own if list(change.key) == [c]}
    return Outcome(
        frozenset(facts.items()),
        frozenset(new_ids),
        frozenset(new_keys),
        frozenset(old_values),
        frozenset(sources.items()),
        frozenset((column, tuple(sorted(found))) for column, found in times.items() if found),
    )


def _row_facts(table: str, change: TableChanges) -> Iterable[Fact]:
    if not change.removed and not change.added:
        return [(f"{table} was created",)]
    old, new = (Counter(_row(table, r) for r in rows) for rows in (change.removed, change.added))
    # A row in which only times changed is on both sides.
    return [
        *((f"{table} lost the row ", *row) for row in (old - new).elements()),
        *((f"{table} gained the row ", *row) for row in (new - old).elements()),
    ]


def _row(table: str, row: Row) -> Fact:
    parts: list[str | Value] = []
    for column, text in row.items():
        place = Place(table, (column,), in_table=True)
        cell = [" is NULL"] if text is None else ["=", *describe(text, place)]
        parts += [f", {column}" if parts else column, *cell]
    return "(", *parts, ")"
