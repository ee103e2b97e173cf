"""The check that needs no invariant: a run must end as some serial order of the actors does."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from types import MappingProxyType

from pytest_publishrace.engine.serial.outcome import Outcome, outcome_of
from pytest_publishrace.engine.serial.reading import Choices, Evidence, Token

__all__ = ["Outcome", "difference", "outcome_of"]

_Line = tuple[str | Token, ...]
_MOST_LINES = 12
_MOST_CHARACTERS = 400


def difference(
    outcome: Outcome,
    serial: Mapping[str, Outcome],
    repeats: Mapping[str, Outcome] = MappingProxyType({}),
    twice: Sequence[tuple[Outcome, Outcome]] = (),
) -> str | None:
    """None if `outcome` is that of a serial order, else how it differs from the nearest.

    `repeats` holds a second run of the serial orders. What differs between the two is random,
    or read from the clock. `twice` holds other pairs of runs of one order.
    """
    candidates = [*serial.items(), *repeats.items()]
    if any(outcome == other for _, other in candidates):
        return None
    repeated = [(serial[label], again) for label, again in repeats.items()]
    evidence = Evidence([outcome, *(other for _, other in candidates)], repeated)
    outline = outcome.outline()
    alike = [other for _, other in candidates if other.outline() == outline]
    for choices in evidence.readings() if alike else ():
        linked = _linked(_lines(outcome, evidence, choices))
        if same := [o for o in alike if linked == _linked(_lines(o, evidence, choices))]:
            return _time_difference(outcome, same, [*repeated, *twice])

    likeliest = next(evidence.readings())
    mine = _lines(outcome, evidence, likeliest)
    gaps = [(label, *_gap(mine, _lines(o, evidence, likeliest))) for label, o in candidates]
    label, extra, missing = min(gaps, key=lambda gap: len(gap[1] + gap[2]))
    return "\n".join(
        [
            f"No serial order of the actors ends this way. The nearest is: {label}",
            *_listing("Only in that order:", missing, extra),
            *_listing("Only in this run:", extra, missing),
        ]
    )


def _time_difference(
    outcome: Outcome, same: list[Outcome], repeated: list[tuple[Outcome, Outcome]]
) -> str | None:
    """A stored time that is the same in each run of an order owes nothing to the clock."""
    moving = {column for one, other in repeated for column, _ in one.times ^ other.times}
    mine, *theirs = ({c: t for c, t in o.times if c not in moving} for o in (outcome, *same))
    if mine in theirs:
        return None
    column = min(c for c in {*mine, *theirs[0]} if mine.get(c) != theirs[0].get(c))
    here, there = (", ".join(times.get(column, ["nothing"])[:5]) for times in (mine, theirs[0]))
    name = "".join(c for c in ".".join(column) if c.isprintable())
    return f"No serial order of the actors ends this way. It stored {here} in {name}, not {there}."


def _lines(outcome: Outcome, evidence: Evidence, choices: Choices) -> list[_Line]:
    lines: list[_Line] = []
    for fact, count in outcome.facts:
        line: list[str | Token] = []
        for part in fact:
            line += [part] if isinstance(part, str) else evidence.read(part, outcome, choices)
        lines += [tuple(line)] * count
    return lines


def _text(line: _Line, names: Mapping[Token, object]) -> str:
    return "".join(p if isinstance(p, str) else f"<{p.kind}{names.get(p, '')}>" for p in line)


def _colours(lines: list[_Line]) -> dict[Token, int]:
    """Name each token by where it appears, and with which others (colour refinement)."""
    colours: dict[Token, int] = {}
    while True:
        surroundings = defaultdict(list)
        for line in lines:
            text = _text(line, colours)
            for position, token in enumerate(p for p in line if isinstance(p, Token)):
                surroundings[token].append((text, position))
        refined = {token: hash(tuple(sorted(found))) for token, found in surroundings.items()}
        if len(set(refined.values())) <= len(set(colours.values())):
            return refined
        colours = refined


def _linked(lines: list[_Line]) -> Counter[str]:
    colours = _colours(lines)
    return Counter(_text(line, colours) for line in lines)


def _gap(mine: list[_Line], theirs: list[_Line]) -> tuple[list[str], list[str]]:
    """The lines that only the one has, and those that only the other has."""
    plain = [Counter(_text(line, {}) for line in lines) for lines in (mine, theirs)]
    if plain[0] == plain[1]:  # they differ only in what refers to what
        linking = [
            [line for line in side if set(map(type, line)) != {str}] for side in (mine, theirs)
        ]
        return _numbered(linking[0]), _numbered(linking[1])
    return sorted((plain[0] - plain[1]).elements()), sorted((plain[1] - plain[0]).elements())


def _numbered(lines: list[_Line]) -> list[str]:
    names: dict[Token, str] = {}
    lines = sorted(lines, key=lambda line: _text(line, {}))
    for token in (part for line in lines for part in line if isinstance(part, Token)):
        names.setdefault(token, f" #{len(names) + 1}")
    return [_text(line, names) for line in lines]


def _listing(title: str, lines: list[str], others: list[str]) -> list[str]:
    shown = []
    for line, count in Counter(lines).items():
        line = _without_shared_columns(line, others) if len(line) > _MOST_CHARACTERS else line
        # The text is the application's, and goes to a terminal.
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
        if len(text) > _MOST_CHARACTERS:
            text = f"{text[: _MOST_CHARACTERS // 2]} ... {text[-_MOST_CHARACTERS // 2 :]}"
        shown.append(f"    {text}" + f"  ({count} times)" * (count > 1))
    if len(shown) > _MOST_LINES:
        shown[_MOST_LINES:] = [f"    ... and {len(shown) - _MOST_LINES} more"]
    return [f"  {title}", *shown] if shown else []


def _without_shared_columns(line: str, others: list[str]) -> str:
    """Its first and last stay, and those in which it differs from the nearest of `others`."""
    columns = line.split(", ")
    shared = max(
        (set(other.split(", ")) & set(columns) for other in others), key=len, default=set()
    )
    kept = [c if c not in shared or c in (columns[0], columns[-1]) else "..." for c in columns]
    return ", ".join(column for column, _ in groupby(kept))
