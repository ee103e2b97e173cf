"""A run's timeline as text, with one column for each actor."""

import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from pytest_publishrace.race.timeline import Run, Step

WIDTH, NARROWEST = 100, 26
MOST_LINES = 8
SHORTEST_FOLD, CONTEXT, MOST_ROWS = 4, 2, 60


class Cell(NamedTuple):
    """A step in the words that every kind of report uses."""

    begin: str
    text: str
    params: str
    outcome: str
    where: str


def cell_of(step: Step) -> Cell:
    default = {"commit": "(implicit commit)", "resume": "(gets the lock)"}.get(step.kind, "")
    params = ", ".join(f"${number} = {value}" for number, value in enumerate(step.params, 1))
    outcome = ", then ".join(filter(None, [step.outcome, step.then]))
    parts = step.begin.decode(errors="replace"), step.text or default, params, outcome, step.where
    return Cell(*map(printable, parts))


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def dull_stretches(steps: Sequence[Step]) -> list[range]:
    """Steps far from any switch, error, wait, call or fault. Writes stay if there is room."""

    def folds(keep_writes: bool) -> list[range]:
        near = {0, len(steps) - 1}
        for index, step in enumerate(steps):
            request = step.request
            if index and step.actor != steps[index - 1].actor:
                near.update(range(index - CONTEXT, index + CONTEXT))
            notable = not request or request.error or (keep_writes and request.changed_rows)
            if notable or step.waits_for or step.then:
                near.add(index)
        groups = [list(g) for kept, g in groupby(range(len(steps)), near.__contains__) if not kept]
        return [range(g[0], g[-1] + 1) for g in groups if len(g) >= SHORTEST_FOLD]

    stretches = folds(keep_writes=True)
    return stretches if len(steps) - sum(map(len, stretches)) <= MOST_ROWS else folds(False)


def table(run: Run) -> str:
    names = list(dict.fromkeys([*run.names, *(step.actor for step in run.steps)]))
    width = max(WIDTH // len(names), NARROWEST) - 3

    def row(label: str, cells: dict[str, str]) -> str:
        return (f"{label:>4} " + "".join(f"| {cells.get(n, ''):{width}} " for n in names)).rstrip()

    rule = "-----" + ("+" + "-" * (width + 2)) * len(names)
    lines = [row("", {name: printable(name)[:width] for name in names}), rule]
    folds = {stretch[0]: stretch for stretch in dull_stretches(run.steps)}
    index = 0
    while index < len(run.steps) and len(lines) < 20 * MOST_ROWS:
        step = run.steps[index]
        if index in folds:
            lines.append(row("", {step.actor: f"... {len(folds[index])} steps ..."}))
            index = folds[index].stop
            continue
        if step.forced:
            lines.append(f"  >> forced switch to {printable(step.actor)} ".ljust(len(rule), "-"))
        for number, line in enumerate(_lines(step, width)):
            lines.append(row("" if number else str(index + 1), {step.actor: line}))
        index += 1
    if index < len(run.steps):
        lines.append(f"     ... and {len(run.steps) - index} more steps")
    return "\n".join([*lines, rule])


def _lines(step: Step, width: int) -> list[str]:
    cell = cell_of(step)
    text = f"!! {cell.text}" if step.kind == "fault" else cell.text
    parts = [("", cell.begin), ("", text), ("  ", cell.params)]
    parts += [("  -> ", cell.outcome), ("  at ", cell.where)]
    return [
        line
        for lead, part in parts
        for line in textwrap.wrap(
            part,
            width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            max_lines=MOST_LINES,
            placeholder=" ...",
            break_on_hyphens=False,
        )
    ]
