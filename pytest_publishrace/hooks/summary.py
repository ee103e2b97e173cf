"""Says at the end of the run what each race that passed has shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from pytest_publishrace.hooks.race import RACES

Record = dict[str, Any]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.when == "call" and RACES in item.stash:
        vars(report)["publishrace_races"] = item.stash[RACES]
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    tests = {
        report.nodeid: report.publishrace_races
        for group in terminalreporter.stats.values()
        for report in group
        if hasattr(report, "publishrace_races")
    }
    lines = list(summary_lines(tests))
    if lines:
        terminalreporter.section("publishrace")
    for line in lines:
        terminalreporter.write_line(line)


def summary_lines(tests: dict[str, list[Record]]) -> Iterator[str]:
    searches: defaultdict[tuple[str, int], list[Record]] = defaultdict(list)
    for test, records in sorted(tests.items()):
        for record in records:
            if "shard" in record:
                searches[record["shard"][0], record["shard"][1]].append(record)
        passed = [r for r in records if "shard" not in r and not r.get("failed")]
        # A property test makes many races. The weakest verdicts are the ones to read.
        summaries = list(dict.fromkeys(r["summary"] for r in sorted(passed, key=_is_complete)))
        yield from (f"{test}: {summary}" for summary in summaries[:2])
        if len(summaries) > 2:
            yield f"{test}: ... of {len(passed)} races in all"
    for (test, _), shards in searches.items():
        yield f"{test}: {_added_up(shards)}"


def _is_complete(record: Record) -> bool:
    return bool(record["complete"])


def _added_up(shards: list[Record]) -> str:
    count = shards[0]["shard"][3]
    passed = [shard for shard in shards if not shard.get("failed")]
    runs = f"{sum(shard['runs'] for shard in shards)} runs"
    if len({shard["shard"][2] for shard in passed}) < count:
        return f"INCOMPLETE: only {len(passed)} of {count} shards ran and passed, in {runs}"
    if len({shard["shard"][4] for shard in shards}) > 1:
        return f"INCOMPLETE: the {count} shards saw the application differently, in {runs}"
    if all(map(_is_complete, shards)):
        return f"every order tried, in {runs} over {count} shards"
    switches = min(shard["switches"] for shard in shards if not shard["complete"])
    return f"every order with up to {switches} forced switches tried, in {runs} over {count} shards"
