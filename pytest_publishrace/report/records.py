"""Puts a test's races on its report as plain data, which xdist can carry."""

from typing import Any

import pytest

from pytest_publishrace.engine.table import abridged, cell_of, lane_names, printable, stretches
from pytest_publishrace.engine.timeline import Run

Record = dict[str, Any]
LONGEST_TEXT, LONGEST_UNFOLDED = 6000, 300


def attach(
    report: pytest.TestReport,
    item: pytest.Item,
    records: list[Record],
    error: BaseException | None,
    with_lanes: bool,
) -> None:
    """A race's failure is the test's only if it is behind `error`: the test may have caught it."""
    behind = _errors_behind(error) if report.failed else []
    for record in records:
        found = record.pop("found", None)
        record["fatal"] = found is not None and any(found is other for other in behind)
        if not record["fatal"]:
            record.pop("text", None)
        elif found.schedule:
            record["lanes"] = _lanes(found.run) if with_lanes else None
            known = {"schedule": found.schedule, "replay": record["command"]}
            properties = [(f"publishrace_{name}", text) for name, text in known.items() if text]
            # JUnit reads those of the last report, which is made from the item's.
            item.user_properties += properties
            report.user_properties += properties
    vars(report)["publishrace_races"] = records
    vars(report)["publishrace_broken"] = isinstance(error, AssertionError | pytest.fail.Exception)


def _errors_behind(error: BaseException | None) -> list[BaseException]:
    errors = [error] if error else []
    for one in errors:
        members = one.exceptions if isinstance(one, BaseExceptionGroup) else ()
        causes = (one.__cause__, one.__context__, *members)
        errors += [cause for cause in causes if cause and not any(cause is e for e in errors)]
    return errors


def _lanes(run: Run) -> Record:
    names, steps = lane_names(run), run.steps

    def drawn(index: int) -> Record:
        step, cell = steps[index], cell_of(steps[index])
        is_long = len(cell.text) > LONGEST_UNFOLDED
        failed = step.operation.error
        return {
            **{part: _shortened(text, LONGEST_TEXT) for part, text in cell._asdict().items()},
            "gist": _shortened(abridged(cell.text), LONGEST_UNFOLDED) if is_long else "",
            "number": index + 1,
            "lane": names.index(step.actor),
            "kind": "wait" if step.waits_for else "error" if failed else step.kind,
            "forced": step.forced,
            "takes_over": not index or step.actor != steps[index - 1].actor,
        }

    return {
        "names": [printable(name) for name in names],
        "stretches": [
            {"folded": folded, "steps": [drawn(index) for index in span]}
            for span, folded in stretches(steps)
        ],
    }


def _shortened(text: str, longest: int) -> str:
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]} ... {text[-half:]}"
