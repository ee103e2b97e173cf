"""The races that pass through Redis are found, and their fixes cleared, with default settings."""

import pytest

from fixtures.corpus import REDIS_RACES
from tests.redis.helpers import found


@pytest.mark.parametrize("name", REDIS_RACES)
def test_race_is_found_and_replays_alike(name, race, race_db, race_redis):
    with REDIS_RACES[name].Racy(race_db.dsn, race_db.execute, race_redis.url) as case:
        first = found(race.explore, **case.arguments(), faults=case.faults)
        assert found(race.replay, first.schedule, **case.arguments()).schedule == first.schedule
        if case.needs_check:
            assert race.explore(**case.arguments()).complete  # without its fault
        else:
            found(race.explore, case.actors())


@pytest.mark.parametrize("name", REDIS_RACES)
def test_fix_is_cleared(name, race, race_db, race_redis):
    with REDIS_RACES[name].Fixed(race_db.dsn, race_db.execute, race_redis.url) as case:
        assert race.explore(**case.arguments(), faults=case.faults).complete
