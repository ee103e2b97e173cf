import psycopg
import pytest

from pytest_publishrace import RaceFound
from tests.race.conftest import counter, open_pool  # noqa: F401


def finds_a_race(race, actors, check=None, **options):
    with pytest.raises(RaceFound) as found:
        race.explore(actors, check, **options)
    assert type(found.value) is RaceFound, found.value
    return found.value


def anything(run):
    pass


@pytest.fixture
def send(race_db):
    """Makes an actor that sends these statements, and returns the first value of each."""

    def actor(*statements, autocommit=True, **keywords):
        def work():
            with psycopg.connect(race_db.dsn, autocommit=autocommit, **keywords) as conn:
                cursors = [conn.execute(statement) for statement in statements]
                return [row[0] for c in cursors if c.description and (row := c.fetchone())]

        return work

    return actor


@pytest.fixture
def value(race_db):
    return lambda sql: race_db.execute(sql).fetchone()[0]
