"""Shards that disagree fail the run, so on real applications they must not do so by chance."""

import pytest

from fixtures.corpus import RACES
from pytest_publishrace.engine.api import Race
from pytest_publishrace.engine.host import Host
from pytest_publishrace.engine.search.shards import Share
from pytest_publishrace.postgres.database import RaceDb


class Shard(Host):
    def __init__(self, index, count):
        self.part = Share(index, count)

    def share(self):
        return self.part


@pytest.mark.parametrize("name", RACES)
def test_shards_agree_on_each_fixed_race(request, name):
    server = request.getfixturevalue("_publishrace_server")
    shards = [Shard(index, 2) for index in range(2)]
    for shard in shards:
        with (
            server.database() as address,
            RaceDb(address) as db,
            RACES[name].Fixed(db.dsn, db.execute) as case,
            Race(db, host=shard) as race,
        ):
            assert race.explore(**case.arguments(), faults=case.faults).complete
    assert len({(shard.part.basis, shard.part.parts) for shard in shards}) == 1
