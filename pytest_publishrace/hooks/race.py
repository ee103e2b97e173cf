"""The `race` fixture and its reports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_publishrace.postgres.address import Address
    from pytest_publishrace.postgres.database import RaceDb
    from pytest_publishrace.race.outside import Outside


@pytest.fixture
def _publishrace_outside() -> Outside:
    from pytest_publishrace.race.outside import Outside

    return Outside()


@pytest.fixture
def race_db(_publishrace_address: Address) -> Iterator[RaceDb]:
    """A clean database. `race_db.dsn` is for the application."""
    from pytest_publishrace.postgres.database import RaceDb

    with RaceDb(_publishrace_address) as database:
        yield database
