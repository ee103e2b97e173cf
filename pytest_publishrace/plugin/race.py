"""The `race` and `race_db` fixtures, and the marker that splits a search."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.plugin import fixtures

if TYPE_CHECKING:
    from pytest_publishrace.engine.api import Race
    from pytest_publishrace.engine.services import Services
    from pytest_publishrace.postgres.address import Address
    from pytest_publishrace.postgres.database import RaceDb

MOST_SHARDS = 256
RACES = pytest.StashKey["list[dict[str, object]]"]()
"""What a test's races showed, as plain data that xdist can carry."""
_OPEN = pytest.StashKey["list[Race]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("publishrace").addoption(
        "--publishrace-replay", metavar="SCHEDULE", help="run this order instead of exploring"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "publishrace_shards(count): split the test's race.explore into that many tests"
    )
    if (schedule := config.getoption("publishrace_replay")) is not None:
        from pytest_publishrace.engine.search.schedule import parse

        try:
            parse(schedule)
        except PublishraceError as error:
            raise pytest.UsageError(f"--publishrace-replay: {error}") from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("publishrace_shards"):
        count = next(iter([*marker.args, *marker.kwargs.values()]), None)
        if not isinstance(count, int) or not 1 <= count <= MOST_SHARDS:
            raise pytest.UsageError(
                f"publishrace_shards takes a count from 1 to {MOST_SHARDS}, not {count!r}"
            )
        shards = [pytest.param((i, count), id=f"shard{i + 1}of{count}") for i in range(count)]
        if "_publishrace_shard" in metafunc.fixturenames:
            metafunc.parametrize("_publishrace_shard", shards)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # before Hypothesis reads its settings
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if (
        isinstance(item, pytest.Function)
        and getattr(item.obj, "is_hypothesis_test", False)
        and hasattr(item.obj, "hypothesis")
        and not {"race_db", "_publishrace_services"}.isdisjoint(item.fixturenames)
    ):
        from pytest_publishrace.plugin.given import fresh_examples

        with fresh_examples(item):
            yield
    else:
        yield
    for race in item.stash.get(_OPEN, []):
        race.require_awaited()


def open_race(request: pytest.FixtureRequest, db: RaceDb, services: Services) -> Race:
    """A race that reports to this test."""
    from pytest_publishrace.engine.api import Race
    from pytest_publishrace.plugin.host import PytestHost

    race = Race(db, services, PytestHost(request.node, request.node.stash.setdefault(RACES, [])))
    request.node.stash.setdefault(_OPEN, []).append(race)
    request.addfinalizer(request.node.stash[_OPEN].clear)
    return race


@pytest.fixture
def _publishrace_services() -> Services:
    from pytest_publishrace.engine.services import Services

    return Services()


@pytest.fixture
def _publishrace_shard() -> None:
    return None


@pytest.fixture
def race_db(_publishrace_address: Address) -> Iterator[RaceDb]:
    """A clean database. `race_db.dsn` is for the application."""
    from pytest_publishrace.postgres.database import RaceDb

    with RaceDb(_publishrace_address) as database:
        yield database


@pytest.fixture
def race(
    request: pytest.FixtureRequest,
    race_db: RaceDb,
    _publishrace_services: Services,
    _publishrace_shard: object,
) -> Iterator[Race]:
    """`race.burst`, `race.explore` and `race.replay`."""
    if not fixtures.uses(request.node, "race_db"):
        raise PublishraceError(
            "`race` needs our `race_db`, but this project has its own. Rename it."
        )
    with open_race(request, race_db, _publishrace_services) as race:
        yield race
