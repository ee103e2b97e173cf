"""The server's options, its fixtures, and its line in the summary."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_publishrace import options
from pytest_publishrace.errors import PublishraceError

if TYPE_CHECKING:
    from pytest_publishrace.postgres.address import Address
    from pytest_publishrace.postgres.servers.server import Server

_HELP = {
    "dsn": "URL of a Postgres server on which test databases may be created",
    "postgres": "auto (a DSN, else local binaries, else a container), local or container",
    "bindir": "folder that holds the postgres and initdb programs",
    "datadir": "folder under which a local server keeps its data (default: memory, given room)",
    "image": "container image: the official postgres image, or one built on it",
    "conf": "postgresql.conf lines for a server that publishrace starts",
}
_SERVER = pytest.StashKey[str]()
NOTES = pytest.StashKey[list[str]]()
"""Further lines on the server for the summary."""


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser, _HELP)


def pytest_configure(config: pytest.Config) -> None:
    # Only these two can be wrong on their face. Other runs are spared the import.
    if options.read("postgres", config).text or options.read("conf", config).text:
        from pytest_publishrace.postgres.servers.settings import Settings

        try:
            Settings.read(config)
        except PublishraceError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.fixture(scope="session")
def publishrace_migrate() -> Callable[[str], object] | None:
    """Override this to return a function that takes a DSN and builds your schema.

    It runs once, and each test gets a copy of the database that it leaves.
    """
    return None


@pytest.fixture(scope="session")
def _publishrace_server(pytestconfig: pytest.Config) -> Iterator[Server]:
    from pytest_publishrace.postgres.servers.choice import open_server
    from pytest_publishrace.postgres.servers.settings import Settings

    pytestconfig.stash[_SERVER] = ""
    with open_server(Settings.read(pytestconfig)) as server:
        pytestconfig.stash[_SERVER] = server.description
        yield server


@pytest.fixture
def _publishrace_address(
    _publishrace_server: Server, publishrace_migrate: Callable[[str], object] | None
) -> Iterator[Address]:
    with _publishrace_server.database(publishrace_migrate) as address:
        yield address


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if _SERVER in item.config.stash:
        from pytest_publishrace.masking import scrub

        # xdist carries a report's attributes to the process that writes the summary.
        vars(report)["publishrace_server"] = item.config.stash[_SERVER]
        vars(report)["publishrace_server_notes"] = item.config.stash.get(NOTES, [])
        report.longrepr = _rewritten(report.longrepr, scrub)
        report.sections = _rewritten(report.sections, scrub)
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [report for group in terminalreporter.stats.values() for report in group]
    servers = {getattr(report, "publishrace_server", "") for report in reports} - {""}
    notes = {note for r in reports for note in getattr(r, "publishrace_server_notes", ())}
    for line in *sorted(servers), *sorted(notes):
        terminalreporter.write_line(f"publishrace: {line}")


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    """Apply `rewrite` to every text in pytest's tree of a traceback."""
    if isinstance(value, str):
        return rewrite(value)
    if type(value) in (list, tuple):
        return type(value)(_rewritten(part, rewrite) for part in value)
    if type(value).__module__.startswith("_pytest.") and hasattr(value, "toterminal"):
        vars(value).update({k: _rewritten(part, rewrite) for k, part in vars(value).items()})
    return value
