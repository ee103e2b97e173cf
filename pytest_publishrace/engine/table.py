"""A run's timeline as text, with one column for each actor."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from unicodedata import east_asian_width

from pytest_publishrace.engine.service import Kind
from pytest_publishrace.engine.timeline import Run, Step
from pytest_publishrace.engine.verdict import plural
from pytest_publishrace.masking import scrub

WIDTH, NARROWEST = 108, 28
MOST_LINES = 8
SHORTEST_FOLD, CONTEXT, MOST_ROWS = 4, 2, 60
_GUTTER = 5
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NAME = r'[\w".]+(?: AS [\w"]+)?'
_MANY_COLUMNS = re.compile(rf"\b(SELECT|RETURNING) ({_NAME})(?:, {_NAME}){{4,}}(?![\w\".(])", re.I)
_TABLE_PREFIX = re.compile(r"""'[^']*'|("\w+")\.(?=")""")


class Cell(NamedTuple):
    """A step in the words that every kind of report uses."""

    begin: str
    text: str
    params: str
    outcome: str
    where: str


def cell_of(step: Step) -> Cell:
    operation = step.operation
    params = ", ".join(f"${number} = {value}" for number, value in enumerate(step.params, 1))
    outcome = step.outcome + ("" if step.waits_for else operation.first_row)
    return Cell(
        printable(operation.begin),
        printable(step.text),
        _escaped(scrub(params)),  # white space in a value counts
        printable(", then ".join(filter(None, [outcome, step.then]))),
        "" if step.kind == "commit" else printable(step.where),
    )


def printable(text: str) -> str:
    """One line, with no password in it and nothing that a terminal would obey."""
    return _escaped(" ".join(scrub(text).split()))


def printable_lines(text: str) -> str:
    """The same for a message. With colours on, pytest paints its explanation of an assert."""
    return "\n".join(map(_escaped, scrub(_COLOUR.sub("", text)).expandtabs().split("\n")))


def _escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def dull_stretches(steps: Sequence[Step]) -> list[range]:
    """Steps far from any switch, error, wait, call or fault. Writes stay if there is room."""

    def folds(*writes: Kind) -> list[range]:
        near = {0, len(steps) - 1}
        for index, step in enumerate(steps):
            operation = step.operation
            if index and step.actor != steps[index - 1].actor:
                near.update(range(index - CONTEXT, index + CONTEXT))
            is_kept = operation.wrote and step.kind in writes
            notable = not operation.is_plain or operation.error or is_kept
            follows_a_call = index and (steps[index - 1].kind, step.kind) == ("call", "sql")
            if notable or follows_a_call or step.waits_for or step.then:
                near.add(index)
        groups = [list(g) for kept, g in groupby(range(len(steps)), near.__contains__) if not kept]
        return [range(g[0], g[-1] + 1) for g in groups if len(g) >= SHORTEST_FOLD]

    for stretches in folds("sql", "commit", "resume", "call"), folds("sql"):
        if len(steps) - sum(map(len, stretches)) <= MOST_ROWS:
            return stretches
    return folds()


def stretches(steps: Sequence[Step]) -> Iterator[tuple[range, str]]:
    """All steps in order: a dull stretch with the words that stand for it, or one step with ""."""
    folds, index = {fold.start: fold for fold in dull_stretches(steps)}, 0
    while index < len(steps):
        if fold := folds.get(index):
            writes = sum(steps[i].operation.wrote for i in fold if steps[i].kind in ("sql", "call"))
            yield fold, f"{len(fold)} steps" + f" with {plural(writes, 'write')}" * bool(writes)
        else:
            yield range(index, index + 1), ""
        index = fold.stop if fold else index + 1


def lane_names(run: Run) -> list[str]:
    return list(dict.fromkeys([*run.names, *(step.actor for step in run.steps)]))


def table(run: Run, width: int = WIDTH) -> str:
    names = lane_names(run)
    grid = _Grid(len(names), width)
    lines = [grid.rule]
    if not grid.overlaps:
        heads = (_padded(_cut(printable(name), grid.room), grid.room) for name in names)
        lines.insert(0, (" " * _GUTTER + "".join(f"| {head} " for head in heads)).rstrip())
    for span, folded in stretches(run.steps):
        if len(lines) > 20 * MOST_ROWS:
            lines.append(f"     ... and {len(run.steps) - span.start} more steps")
            break
        step, before = run.steps[span.start], run.steps[span.start - 1] if span.start else None
        lane, name = names.index(step.actor), printable(step.actor)
        if step.forced:
            lines.append(_padded(f"  >> forced switch to {name} ", len(grid.rule), "-"))
        if grid.overlaps and (not before or before.actor != step.actor):
            lines.append(grid.row("", lane, f"[{_cut(name, grid.room - 2)}]"))
        for number, line in enumerate([f"... {folded} ..."] if folded else _lines(step, grid.room)):
            lines.append(grid.row("" if number or folded else str(span.stop), lane, line))
    return "\n".join([*lines, grid.rule])


class _Grid:
    """A row holds one actor's text. If columns are narrow, it covers those to its right."""

    def __init__(self, lanes: int, width: int) -> None:
        self._lanes, width = lanes, width - _GUTTER
        self._pitch = width // lanes
        self.room = self._pitch - 3
        self.overlaps = self.room < NARROWEST
        if self.overlaps:
            self._pitch = max(2, min(12, (width - 2 * NARROWEST) // (lanes - 1)))
            self.room = max(NARROWEST, width - self._pitch * (lanes - 1) - 3)
        marks = "+".ljust(self._pitch, "-") * (lanes - 1)
        self.rule = "-" * _GUTTER + marks + "+" + "-" * (self.room + 2)

    def row(self, label: str, lane: int, text: str) -> str:
        bar = "|".ljust(self._pitch)
        right = "" if self.overlaps else bar * (self._lanes - lane - 1)
        return f"{label:>{_GUTTER - 1}} {bar * lane}| {_padded(text, self.room)} {right}".rstrip()


def _lines(step: Step, width: int) -> list[str]:
    cell = cell_of(step)
    text = f"!! {cell.text}" if step.kind == "fault" else cell.text
    if len(text) > 3 * width:
        text = abridged(text)
    where = cell.where if len(cell.where) + 5 <= width else cell.where.rpartition("/")[2]
    parts = [("", cell.begin), ("", text), ("  ", cell.params), ("  -> ", cell.outcome)]
    return [line for part in [*parts, ("  at ", where)] for line in _wrapped(*part, width)]


def abridged(sql: str) -> str:
    """An ORM lists every column, and names the table before each one."""
    sql = _MANY_COLUMNS.sub(r"\1 \2, ...", sql)
    tables = set(_TABLE_PREFIX.findall(sql)) - {""}
    return _TABLE_PREFIX.sub(lambda m: "" if m[1] else m[0], sql) if len(tables) == 1 else sql


def _wrapped(lead: str, text: str, width: int) -> list[str]:
    """A long text loses its middle: the end of a statement says which rows, and with which lock."""
    indent = " " * len(lead)
    lines = textwrap.wrap(
        text,
        width if _columns(text) == len(text) else width // 2,
        initial_indent=lead,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )
    if len(lines) > MOST_LINES:
        lines[MOST_LINES // 2 - 1 : -MOST_LINES // 2] = [f"{indent}..."]
    return lines


def _cut(text: str, width: int) -> str:
    """Names that differ often differ at the end."""
    return text if len(text) <= width else f"{text[: width - 11]}...{text[-8:]}"


def _padded(text: str, width: int, fill: str = " ") -> str:
    return text + fill * (width - _columns(text))


def _columns(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in text)
