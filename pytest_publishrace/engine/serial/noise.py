"""Learns which values are random, by comparing two runs of the same serial order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pytest_publishrace.engine.serial.facts import Place
from pytest_publishrace.engine.serial.outcome import Outcome

UUID = "(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})"
_WORD = re.compile(r"([\w+/=$.-]+)")
_MEASUREMENT = re.compile(r"-?\d+\.\d+(e-?\d+)?[a-z]{0,2}")
_LONG = 8


@dataclass
class RandomPlace:
    pairs: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """The texts at this place, in a run and in its repeat."""

    def split(self, text: str) -> Iterator[tuple[str, bool]]:
        """The text in pieces, and whether each is random."""
        for number, piece in enumerate(self._pieces(text)):
            yield piece, number % 2 == 1 and _shape(piece) not in self._steady

    @cached_property
    def drawn(self) -> set[str]:
        return {
            word
            for one, other in self.pairs
            if len(one) == len(other)
            for word in self._words(one) ^ self._words(other)
        }

    @cached_property
    def never_repeats(self) -> bool:
        """Short values and measurements can be the same by chance."""
        return all(len(word) >= _LONG and not _MEASUREMENT.fullmatch(word) for word in self.drawn)

    @cached_property
    def _steady(self) -> set[str]:
        shared = (self._words(one) & self._words(other) for one, other in self.pairs)
        return {_shape(word) for words in shared for word in words} - set(map(_shape, self.drawn))

    @cached_property
    def _has_random_punctuation(self) -> bool:
        marks = [[sorted(_WORD.sub("", t) for t in texts) for texts in pair] for pair in self.pairs]
        return any(len(one) == len(other) and one != other for one, other in marks)

    def _pieces(self, text: str) -> list[str]:
        """Every second one is a word."""
        return ["", text] if self._has_random_punctuation else _WORD.split(text)

    def _words(self, texts: list[str]) -> set[str]:
        return {word for text in texts for word in self._pieces(re.sub(UUID, "0", text))[1::2]}


def random_places(repeated: Iterable[tuple[Outcome, Outcome]]) -> dict[Place, RandomPlace]:
    places: dict[Place, RandomPlace] = defaultdict(RandomPlace)
    for first, second in repeated:
        one, other = _by_place(first), _by_place(second)
        for place in one.keys() & other.keys():
            places[place].pairs.append((one[place], other[place]))
    return {place: found for place, found in places.items() if found.drawn}


def _shape(word: str) -> str:
    return re.sub(rf"{UUID}|\d+", "0", word)


def _by_place(outcome: Outcome) -> dict[Place, list[str]]:
    places = defaultdict(list)
    for place, text in outcome.values():
        places[place].append(text)
    return places
