"""The string that names one order: `v1.2.a2b4a2.9f3c`. No I/O.

Its parts are the format's version, the number of actors, the order, and a digest of the
statements. In the order a lower-case letter is a lane and a number counts its steps; a capital
in front is a fault or a delayed reply. Further parts name background work (`b`), housekeeping
(`h`), each poller that has a lane (`t`), and each operation that is split into several steps, with
the number of points inside it (`s`). An order that format 1 can express is written in it.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from string import ascii_lowercase

from pytest_publishrace.engine.faults import FAULTS
from pytest_publishrace.engine.search.model import LATE_REPLY, Choice
from pytest_publishrace.errors import PublishraceError

MOST_LANES = len(ascii_lowercase)
MOST_STEPS = 10_000
_LETTERS = {name: fault.letter for name, fault in FAULTS.items()} | {LATE_REPLY: "D"}
_FAULT_OF = {letter: name for name, letter in _LETTERS.items()}
_TURN = rf"([{''.join(_FAULT_OF)}]?)([a-z])([1-9][0-9]{{0,4}})?"
_SPLIT = r"\.s([0-9a-f]{1,8})x([0-9]{1,10})"
_FORMAT = re.compile(
    rf"v[12]\.([1-8])\.([a-zA-Z0-9]+)\.([0-9a-f]{{4}})((?:\.[bht][0-9a-f]{{1,8}}|{_SPLIT})*)"
)


@dataclass(frozen=True)
class Schedule:
    actors: int
    choices: tuple[Choice, ...]
    digest: str
    background: frozenset[int] = frozenset()
    housekeeping: frozenset[int] = frozenset()
    ticks: tuple[int, ...] = ()
    splits: Mapping[int, int] = field(default_factory=dict, hash=False)

    @property
    def version(self) -> int:
        letters = (FAULTS[fault].version for _, fault in self.choices if fault in FAULTS)
        return 2 if self.actors == 1 or self.ticks or self.splits else max(letters, default=1)

    def __str__(self) -> str:
        turns = ((choice, len(list(same))) for choice, same in groupby(self.choices))
        order = "".join(
            f"{_LETTERS.get(fault, '')}{ascii_lowercase[lane]}{count if count > 1 else ''}"
            for (lane, fault), count in turns
        )
        unscheduled = [f"b{signature:x}" for signature in sorted(self.background)]
        unscheduled += [f"h{signature:x}" for signature in sorted(self.housekeeping)]
        unscheduled += [f"t{signature:x}" for signature in self.ticks]
        unscheduled += [f"s{key:x}x{points}" for key, points in sorted(self.splits.items())]
        return ".".join([f"v{self.version}", str(self.actors), order, self.digest, *unscheduled])


def digest_of(signatures: Iterable[int]) -> str:
    return f"{zlib.crc32(repr(list(signatures)).encode()) & 0xFFFF:04x}"


def parse(text: str) -> Schedule:
    if not isinstance(text, str):
        raise PublishraceError(f"A schedule is a string, not {type(text).__name__}.")
    text = text.strip().strip("'\"`")
    found = _FORMAT.fullmatch(text) if len(text) <= 4 * MOST_STEPS else None
    if not found or re.sub(_TURN, "", found[2]):
        if (version := re.match(r"v([0-9]{1,3})\.", text)) and version[1] not in ("1", "2"):
            raise PublishraceError(
                f"The schedule has format {version[1]}, and this publishrace reads 1 and 2."
            )
        raise _garbled(text, "it should look like v1.2.a2b4a2.9f3c")
    choices: list[Choice] = []
    for fault, letter, count in re.findall(_TURN, found[2]):
        choices += [Choice(ord(letter) - ord("a"), _FAULT_OF.get(fault, ""))] * int(count or 1)
        if len(choices) > MOST_STEPS:
            raise _garbled(text, f"it has more than {MOST_STEPS} steps")
    if sum(bool(choice.fault) for choice in choices) > 1:
        raise _garbled(text, "it has more than one fault")
    background, housekeeping, ticks = (
        tuple(int(part[1:], 16) for part in found[4].split(".") if part[:1] == mark)
        for mark in "bht"
    )
    unordered = frozenset(background), frozenset(housekeeping)
    splits = {int(key, 16): int(points) for key, points in re.findall(_SPLIT, found[4])}
    return Schedule(int(found[1]), tuple(choices), found[3], *unordered, ticks, splits)


def _garbled(text: str, reason: str) -> PublishraceError:
    return PublishraceError(f"{text[:60]!r} is not a schedule: {reason}. Copy it from a failure.")
