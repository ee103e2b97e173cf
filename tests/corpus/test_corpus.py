"""Every race in the corpus is found, and every fix cleared, with default settings."""

import pytest

from fixtures.corpus import RACES
from pytest_publishrace import RaceFound

CAUSES = {
    "read_before_listen": "waiter",
    "stranded_advisory_lock": "pg_advisory_lock",
    "foreign_key_deadlock": "deadlock",
    "multi_row_deadlock": "deadlock",
}
"""What the report must name where no check fails."""
STUCK = 1.0
"""Two of the races hang. Only their first search waits the default time to say so."""


def found(call, *args, **kwargs):
    with pytest.raises(RaceFound) as caught:
        call(*args, **kwargs)
    assert caught.type is RaceFound
    return caught.value


@pytest.mark.parametrize("name", RACES)
def test_race_is_found_and_replays_alike(name, race, race_db):
    with RACES[name].Racy(race_db.dsn, race_db.execute) as case:
        first = found(race.explore, **case.arguments(), faults=case.faults)
        assert CAUSES.get(name, "assert") in str(first)
        for _ in range(2):
            again = found(race.replay, first.schedule, **case.arguments(), timeout=STUCK)
            assert again.schedule == first.schedule
            assert len(again.run.steps) == len(first.run.steps)


@pytest.mark.parametrize("name", RACES)
def test_fix_is_cleared(name, race, race_db):
    with RACES[name].Fixed(race_db.dsn, race_db.execute) as case:
        assert race.explore(**case.arguments(), faults=case.faults).complete


@pytest.mark.parametrize("name", [name for name in RACES if not RACES[name].Racy.needs_check])
def test_race_is_found_without_a_check(name, race, race_db):
    with RACES[name].Racy(race_db.dsn, race_db.execute) as case:
        found(race.explore, case.actors(), reset=case.reset, timeout=STUCK)


@pytest.mark.parametrize("name", [name for name in RACES if not RACES[name].Fixed.needs_check])
def test_fix_raises_no_alarm_without_a_check(name, race, race_db):
    with RACES[name].Fixed(race_db.dsn, race_db.execute) as case:
        assert race.explore(case.actors(), reset=case.reset).complete


def test_zombie_needs_its_fault(race, race_db):
    with RACES["zombie_release"].Racy(race_db.dsn, race_db.execute) as case:
        assert race.explore(**case.arguments()).complete
