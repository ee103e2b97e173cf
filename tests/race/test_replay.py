import pytest

from pytest_publishrace import PublishraceError, RaceFound


@pytest.fixture
def schedule(race, counter):
    with pytest.raises(RaceFound) as found:
        race.explore([counter.racy] * 2, check=counter.check)
    return found.value.schedule


def test_each_replay_fails_alike(race, counter, schedule):
    texts = set()
    for _ in range(20):
        with pytest.raises(RaceFound) as found:
            race.replay(f" '{schedule}'\n", [counter.racy] * 2, check=counter.check)
        texts.add(str(found.value))
    assert len(texts) == 1


def test_a_schedule_of_the_first_format_still_replays(race, counter):
    with pytest.raises(RaceFound, match="assert 1 == 2"):
        race.replay("v1.2.a2b4a2.f717", [counter.racy] * 2, check=counter.check)


def test_on_fixed_code_it_says_where_the_order_blocks(race, counter, schedule):
    report = race.replay(schedule, [counter.locked] * 2, check=counter.check)
    assert "now blocks at step 2, where B's SELECT n FROM counter FOR UPDATE waits" in str(report)
    assert not report.complete


def test_a_schedule_that_no_longer_fits_says_so_and_explores(race, counter, schedule):
    def detour(work):
        counter.run("SELECT count(*) FROM counter")
        counter.run("SELECT max(n) FROM counter")
        work()

    report = race.replay(schedule, [lambda: detour(counter.locked)] * 2, check=counter.check)
    assert "no longer fits" in report.summary
    assert report.complete
    with pytest.raises(RaceFound):
        race.replay(schedule, [lambda: detour(counter.racy)] * 2, check=counter.check)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a schedule"),
        ("v1.2.a2b4a2", "is not a schedule"),
        ("v1.2.a99999.0000", "more than 10000 steps"),
        ("v1.2.CaCb.0000", "more than one fault"),
        ("v3.2.a2b4a2.0000", "format 3"),
        ("v1.3.a2b4a2.0000", "for 3 actors, not 2"),
        (None, "is a string"),
    ],
)
def test_a_garbled_schedule_is_refused(race, text, message):
    with pytest.raises(PublishraceError, match=message):
        race.replay(text, [print] * 2)
