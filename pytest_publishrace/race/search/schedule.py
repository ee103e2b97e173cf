"""The string that names one order: `v1.2.a2b4a2.9f3c`. No I/O.

Its parts are the format's version, the number of actors, the order, and a digest of the
statements. In the order a lower-case letter is a lane and a number counts its steps; a capital
in front is a fault or a delayed reply. Further parts name requests that were not scheduled.
"""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from string import ascii_lowercase

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.race.search.model import LATE_REPLY, Choice

FAULTS = {"crash": "C", "freeze": "F", "lost_commit": "L", "lost_reply": "R"}
MOST_LANES = len(ascii_lowercase)
MOST_STEPS = 10_000
_LETTERS = {**FAULTS, LATE_REPLY: "D"}
_FAULT_OF = {letter: name for name, letter in _LETTERS.items()}
_TURN = r"([CDFLR]?)([a-z])([1-9][0-9]{0,4})?"
_FORMAT = re.compile(r"v1\.([2-8])\.([a-zA-Z0-9]+)\.([0-9a-f]{4})((?:\.[bh][0-9a-f]{1,8})*)")


@dataclass(frozen=True)
class Schedule:
    actors: int
    choices: tuple[Choice, ...]
    digest: str
    background: frozenset[int] = frozenset()
    housekeeping: frozenset[int] = frozenset()

    def __str__(self) -> str:
        turns = ((choice, len(list(same))) for choice, same in groupby(self.choices))
        order = "".join(
            f"{_LETTERS.get(fault, '')}{ascii_lowercase[lane]}{count if count > 1 else ''}"
            for (lane, fault), count in turns
        )
        unscheduled = [f"b{signature:x}" for signature in sorted(self.background)]
        unscheduled += [f"h{signature:x}" for signature in sorted(self.housekeeping)]
        return ".".join(["v1", str(self.actors), order, self.digest, *unscheduled])


def digest_of(signatures: Iterable[int]) -> str:
    return f"{zlib.crc32(repr(list(signatures)).encode()) & 0xFFFF:04x}"


def parse(text: str) -> Schedule:
    if not isinstance(text, str):
        raise PublishraceError(f"A schedule is a string, not {type(text).__name__}.")
    text = text.strip().strip("'\"`")
    found = _FORMAT.fullmatch(text) if len(text) <= 4 * MOST_STEPS else None
    if not found or re.sub(_TURN, "", found[2]):
        if (version := re.match(r"v([0-9]{1,3})\.", text)) and version[1] != "1":
            raise PublishraceError(
                f"The schedule has format {version[1]}, and this publishrace reads format 1."
            )
        raise _garbled(text, "it should look like v1.2.a2b4a2.9f3c")
    choices: list[Choice] = []
    for fault, letter, count in re.findall(_TURN, found[2]):
        choices += [Choice(ord(letter) - ord("a"), _FAULT_OF.get(fault, ""))] * int(count or 1)
        if len(choices) > MOST_STEPS:
            raise _garbled(text, f"it has more than {MOST_STEPS} steps")
    if sum(bool(choice.fault) for choice in choices) > 1:
        raise _garbled(text, "it has more than one fault")
    background, housekeeping = (
        frozenset(int(part[1:], 16) for part in found[4].split(".") if part[:1] == mark)
        for mark in "bh"
    )
    return Schedule(int(found[1]), tuple(choices), found[3], background, housekeeping)


def _garbled(text: str, reason: str) -> PublishraceError:
    return PublishraceError(f"{text[:60]!r} is not a schedule: {reason}. Copy it from a failure.")
