import uuid

import pytest

from pytest_publishrace import RaceFound


def test_an_outcome_that_no_serial_order_has_is_shown(race, counter):
    with pytest.raises(RaceFound, match="counter") as found:
        race.explore([counter.racy] * 2)
    with pytest.raises(RaceFound, match="counter"):
        race.replay(found.value.schedule, [counter.racy] * 2)
    assert race.explore([counter.locked] * 3).complete


def test_random_values_are_no_difference(race, race_db, counter):
    race_db.execute("CREATE TABLE log (id serial, token text, at timestamptz DEFAULT now())")

    def work():
        token = uuid.uuid4().hex[:9]
        counter.run(f"INSERT INTO log (token) VALUES ('{token}')")
        counter.locked()
        return token

    assert race.explore([work] * 2).complete


def test_a_column_that_the_race_adds_is_compared(race, counter):
    def migrate():
        counter.run("ALTER TABLE counter ADD copy int")
        counter.run("UPDATE counter SET copy = n")
        counter.run("ALTER TABLE counter ALTER copy SET DEFAULT 0")

    with pytest.raises(RaceFound, match="copy is NULL"):
        race.explore([migrate, lambda: counter.run("INSERT INTO counter VALUES (5)")])
