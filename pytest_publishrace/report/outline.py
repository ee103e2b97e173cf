"""Sorts a run's test reports into what the page shows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pytest

from pytest_publishrace.engine.table import printable, printable_lines
from pytest_publishrace.report.records import Record
from pytest_publishrace.report.verdicts import Verdict, races_of, verdicts

CONTRACT = "publishrace-contract::"
_WORST_FIRST = ("failed", "error", "not run", "expected failure", "skipped", "passed")


@dataclass
class Entry:
    """One test, or one search that was split into several."""

    name: str
    outcome: str = "not run"
    reason: str = ""
    verdicts: list[Verdict] = field(default_factory=list)
    failures: list[Record] = field(default_factory=list)
    caught: int = 0
    """Races that failed without failing the test."""
    races: bool = False
    anchor: str = ""
    rule: Any = None
    """The contract's Rule, which is imported only for a run that has one."""

    @property
    def is_partial(self) -> bool:
        return any(verdict.strength == "partial" for verdict in self.verdicts)

    def add(self, report: pytest.TestReport) -> None:
        records = races_of(report)
        self.races = self.races or hasattr(report, "publishrace_races")
        self.caught += sum(bool(r.get("failed")) and not r["fatal"] for r in records)
        if report.failed:
            fatal = [record for record in records if record["fatal"]]
            self.failures += fatal or [{"text": printable_lines(report.longreprtext)}]
            broken = getattr(report, "publishrace_broken", False)
            self.outcome = "failed" if broken or self.outcome == "failed" else "error"
        elif self.failures:
            return
        elif report.skipped and hasattr(report, "wasxfail"):
            self.outcome, self.reason = "expected failure", printable(report.wasxfail)
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            self.outcome, self.reason = "skipped", printable(reason.removeprefix("Skipped: "))
        elif report.when == "call":
            self.outcome = "passed"


@dataclass
class RuleRow:
    number: int | None
    text: str
    checks: list[Entry] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        outcomes = {check.outcome for check in self.checks}
        worst = min(outcomes, key=_WORST_FIRST.index)
        is_partial = "passed" in outcomes and worst not in ("passed", "failed", "error")
        return "partly checked" if is_partial else worst

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(check.reason for check in self.checks if check.reason))


def outline(reports: list[pytest.TestReport]) -> dict[str, Any]:
    tests: dict[str, Entry] = {}
    for report in reports:
        tests.setdefault(report.nodeid, Entry(printable(report.nodeid))).add(report)
    # A worker that crashed has sent no races, but its test's set-up has told that it is ours.
    ours = {id_: test for id_, test in tests.items() if test.races or id_.startswith(CONTRACT)}
    counts = Counter(test.outcome for test in ours.values())
    others_failed = sum(bool(test.failures) for id_, test in tests.items() if id_ not in ours)
    for verdict in verdicts(reports):
        whole = Entry(printable(verdict.test), "all shards")
        ours.setdefault(verdict.test, whole).verdicts.append(verdict)
    failed = [ours[id_] for id_ in sorted(ours) if ours[id_].failures]
    for number, test in enumerate(failed, 1):
        test.anchor = f"failure-{number}"
    return {
        "counts": [(outcome, counts[outcome]) for outcome in _WORST_FIRST if counts[outcome]],
        "partial": sum(test.is_partial for test in ours.values()),
        "others_failed": others_failed,
        "rules": _rules(ours) if any(id_.startswith(CONTRACT) for id_ in ours) else [],
        "tests": sorted(
            (test for id_, test in ours.items() if not id_.startswith(CONTRACT)),
            key=lambda test: (not test.failures, not test.is_partial, test.name),
        ),
        "failed": failed,
    }


def _rules(tests: dict[str, Entry]) -> list[RuleRow]:
    """Every rule, so that one whose checks were deselected does not look kept."""
    from pytest_publishrace.contract.checks import all_cases

    rows: dict[int | None, RuleRow] = {}
    for case in sorted(all_cases(), key=lambda case: (case.number is None, case.number)):
        check = tests.get(CONTRACT + case.name) or Entry(CONTRACT + case.name)
        check.rule = case.rule
        rows.setdefault(case.number, RuleRow(case.number, case.rule.text)).checks.append(check)
    return list(rows.values())
