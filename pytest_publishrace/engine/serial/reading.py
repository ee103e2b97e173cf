"""Decides which values are generated, from the evidence of all the outcomes at hand."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_publishrace.engine.serial.facts import Place, Value
from pytest_publishrace.engine.serial.noise import UUID, random_places
from pytest_publishrace.engine.serial.outcome import Column, Outcome

_UUID_OR_NUMBER = re.compile(rf"({UUID}|(?<![\w.])\d+(?!\w|\.\d)|(?<=_)\d+\b)")
_ID_NAME = re.compile(r"(^|[^a-z])(id|ids|pk|pks)$|(?<=[a-z])I[dD]s?$", re.ASCII)
_MOST_READINGS = 256


class Token(NamedTuple):
    """A generated value: it matters only where else it appears."""

    kind: str
    text: str


class _Spot(NamedTuple):
    """Where numbers stand. All actors share it, so that their counters stay comparable."""

    table: str
    path: tuple[str, ...]
    word_before: str


Choices = dict[_Spot, Column | None]
"""For each spot, the column whose new ids it holds, or None for plain numbers."""


class Evidence:
    def __init__(self, outcomes: Sequence[Outcome], repeated: Iterable[tuple[Outcome, Outcome]]):
        self._outcomes = outcomes
        self._sources = dict(pair for outcome in outcomes for pair in outcome.sources)
        self._random = random_places(repeated)
        # A uuid that was drawn in a run appears in no other.
        seen = Counter(uuid for o in outcomes for uuid in _uuids(v.text for v in o.values()))
        known = {uuid for uuid, count in seen.items() if count > 1}
        known |= _uuids(value for outcome in outcomes for value in outcome.old_values)
        self._fixed_uuids = known - _uuids(key for o in outcomes for key in o.new_keys)

    def readings(self) -> Iterator[Choices]:
        """The ways to tell ids from other numbers, most likely first."""
        numbers: dict[_Spot, list[set[Column]]] = defaultdict(list)
        for outcome in self._outcomes:
            columns = defaultdict(set)
            for column, text in outcome.new_ids:
                columns[text].add(column)
            for value in outcome.values():
                for spot, text in _pieces(value.place, value.text):
                    if spot and text.isdecimal():
                        numbers[spot].append(columns[text])
        options = {spot: self._options(spot, found) for spot, found in numbers.items()}
        spots = sorted(options)
        # Doubts are raised about one spot at a time, then about two.
        first = {spot: options[spot][0] for spot in spots}
        doubts = [(spot, option) for spot in spots for option in options[spot][1:]]
        sets = (s for n in range(len(doubts) + 1) for s in itertools.combinations(doubts, n))
        return (first | dict(changed) for changed in itertools.islice(sets, _MOST_READINGS))

    def _options(self, spot: _Spot, found: list[set[Column]]) -> Sequence[Column | None]:
        ever, always = sorted(set.union(*found)), sorted(set.intersection(*found))
        if spot.table and len(spot.path) == 1 and not spot.word_before:
            column = spot.table, spot.path[0]
            if column in self._sources:
                for _ in self._sources:  # bounded, as foreign keys may form a circle
                    column = self._sources.get(column, column)
                return [column]
        names = [step for step in spot.path if not step.startswith("<")][-1:]
        names += filter(None, [spot.word_before])
        named = [c for c in ever if any(_refers_to(name, c) for name in names)]
        if any(map(_ID_NAME.search, names)):
            return list(dict.fromkeys([*named, *always, None, *ever]))
        is_bare = not spot.table and (spot.word_before or not names)
        return list(dict.fromkeys([*named, *(always if is_bare else []), None]))

    def read(self, value: Value, outcome: Outcome, choices: Choices) -> Iterator[str | Token]:
        random = self._random.get(value.place)
        for text, is_random in random.split(value.text) if random else [(value.text, False)]:
            if random and is_random:
                yield Token("random", text) if random.never_repeats else "<random>"
            else:
                yield from self._read_ids(Value(value.place, text), outcome, choices)

    def _read_ids(self, value: Value, outcome: Outcome, choices: Choices) -> Iterator[str | Token]:
        for spot, text in _pieces(value.place, value.text):
            if spot and not text.isdecimal():
                yield text if text.lower() in self._fixed_uuids else Token("uuid", text.lower())
            elif spot and (column := choices.get(spot)) and (column, text) in outcome.new_ids:
                yield Token(".".join(column), text)
            else:
                yield text


def _refers_to(name: str, column: Column) -> bool:
    """Whether a name such as `order`, `orderId` or `orders/` is meant for shop_orders.id."""
    stem = re.sub("[^a-z]", "", _ID_NAME.sub("", name).lower())
    if name.endswith("s") and not _ID_NAME.search(name):
        return False  # `likes` counts the rows of that table
    table = re.sub("[^a-z]", "", column[0].lower())
    is_table = len(stem) > 2 and table.endswith((stem, f"{stem}s", f"{stem}es", f"{stem[:-1]}ies"))
    return is_table or (name == column[1] and bool(stem))


def _pieces(place: Place, text: str) -> Iterator[tuple[_Spot | None, str]]:
    """The text in pieces, where each uuid and whole number has a spot."""
    pieces = _UUID_OR_NUMBER.split(text)
    for number, piece in enumerate(pieces):
        if number % 2:
            word = "".join(re.findall("[A-Za-z][A-Za-z_]*/?", pieces[number - 1])[-1:]).strip("_")
            yield _Spot(place.owner * place.in_table, place.path, word), piece
        else:
            yield None, piece


def _uuids(texts: Iterable[str]) -> set[str]:
    return {uuid.lower() for text in texts for uuid in re.findall(UUID, text)}
