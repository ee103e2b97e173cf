"""Puts what each race showed on its test's report, in the summary, and on the HTML page."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from pytest_publishrace import options
from pytest_publishrace.plugin import fixtures
from pytest_publishrace.plugin.race import RACES

_HELP = "write the contract's rules, the races' verdicts and each failure to this HTML page"
_REPORTED = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser, {"html": _HELP})


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    page = options.read("html", config)
    if page.text and not hasattr(config, "workerinput") and not config.getoption("collectonly"):
        from pytest_publishrace.report.writer import PageWriter

        config.pluginmanager.register(PageWriter(page.path))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if RACES in item.stash or fixtures.uses(item, "race"):
        from pytest_publishrace.report.records import attach

        records = item.stash.get(RACES, [])
        news, item.stash[_REPORTED] = records[item.stash.get(_REPORTED, 0) :], len(records)
        error = call.excinfo.value if call.excinfo else None
        attach(report, item, news, error, with_lanes=bool(options.read("html", item.config).text))
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Each shard passed, but between them some orders may have had no owner."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not session.exitstatus and (reports := _with_races(reporter)):
        from pytest_publishrace.report.verdicts import shards_disagree

        if shards_disagree(reports):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    reports = _with_races(terminalreporter)
    if not reports:
        return
    from pytest_publishrace.report.verdicts import summary_lines

    lines = summary_lines(reports, config.getoption("verbose") > 0)
    if lines:
        terminalreporter.write_sep("=", "publishrace")
    for line, is_weak in lines:
        terminalreporter.write_line(line, yellow=is_weak)


def _with_races(reporter: Any) -> list[pytest.TestReport]:
    groups = reporter.stats.values()
    return [r for group in groups for r in group if getattr(r, "publishrace_races", None)]
