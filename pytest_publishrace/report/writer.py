"""Writes the HTML page when the run ends."""

from datetime import datetime
from pathlib import Path
from typing import Any

import pytest
from jinja2 import Environment, PackageLoader, StrictUndefined

from pytest_publishrace import options
from pytest_publishrace.engine.table import printable
from pytest_publishrace.engine.verdict import plural
from pytest_publishrace.report.outline import outline


class PageWriter:
    """A pytest plugin for the process that gets every report."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reports: list[pytest.TestReport] = []
        self._told = ""
        try:
            if self._path.is_file() and self._path.suffix.lower() not in (".html", ".htm"):
                self._require_page()
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # If this run is killed, the last run's page must not pass for its result.
            self._write("This run has not ended, or was killed.", {})
        except OSError as error:
            raise pytest.UsageError(self._refusal(error)) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        stopped = session.shouldstop or session.shouldfail or exitstatus not in (0, 1, 5)
        config, warning = session.config, "This run stopped early, so tests may be missing."
        target = options.read("target", config).text
        servers = {getattr(report, "publishrace_server", "") for report in self._reports}
        facts = {"project": config.rootpath.name, "target": target}
        facts["server"] = ", ".join(sorted(servers - {""}))
        try:
            self._write(warning if stopped else "", facts)
            self._told = f"publishrace: report written to {self._path}"
        except OSError as error:
            self._told = f"ERROR: {self._refusal(error)}"
            session.exitstatus = exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_sep("-", self._told)

    def _write(self, warning: str, facts: dict[str, str]) -> None:
        templates = Environment(
            loader=PackageLoader("pytest_publishrace.report", "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        page = templates.get_template("page.html").render(
            outline(self._reports),
            warning=warning,
            facts={name: printable(text) for name, text in facts.items() if text},
            written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
            plural=plural,
        )
        self._path.write_text(page, encoding="utf-8")

    def _require_page(self) -> None:
        """`--publishrace-html tests/test_shop.py` is a forgotten path, not a place for the page."""
        with self._path.open("rb") as file:
            if file.read(15).lower() not in (b"", b"<!doctype html>"):
                raise FileExistsError(0, "it exists and is not an HTML page")

    def _refusal(self, error: OSError) -> str:
        return f"--publishrace-html: cannot write {self._path}: {error.strerror}"
