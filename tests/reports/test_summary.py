"""The section at the end of the run."""

from types import SimpleNamespace

from pytest_publishrace.report.verdicts import summary_lines

TESTS = """
    import pytest

    def fine(run):
        pass

    def test_all(race, shop):
        race.explore([shop.sell] * 2, fine)

    def test_some(race, shop):
        race.explore([shop.sell] * 4, fine, budget=40)

    def test_burst(race, shop):
        race.burst([shop.sell] * 2, fine, rounds=2)

    @pytest.fixture
    def raced(race, shop):
        race.explore([shop.sell] * 2, fine)

    def test_twice(raced, race, shop):
        race.explore([shop.sell] * 2, fine)

    @pytest.mark.publishrace_shards(2)
    def test_split(race, shop):
        race.explore([shop.sell] * 2, fine)

    @pytest.mark.publishrace_shards(3)
    def test_half(race, shop):
        race.explore([shop.sell] * 2, fine)
"""


def test_it_tells_every_order_from_some(project):
    project.write(test_shop=TESTS)
    project.run("-k", "not shard3of3").stdout.fnmatch_lines(
        [
            "*= publishrace =*",
            "test_shop.py::test_all: every order tried, in * runs",
            "test_shop.py::test_burst: 0 of 2 rounds failed*a burst only samples the orders",
            "test_shop.py::test_split: every order tried, in * runs over 2 shards",
            "test_shop.py::test_twice: every order tried, in * runs over 2 races",
            "test_shop.py::test_half: INCOMPLETE: only 2 of 3 shards ran and passed*",
            "test_shop.py::test_some: every order with up to ? forced switch*budget of 40 runs*",
        ],
        consecutive=True,
    )


def report(name, *records):
    usual = {"method": "explore", "runs": 5, "verdict": "all", "notes": [], "complete": True}
    usual["routine"] = True
    return SimpleNamespace(nodeid=name, publishrace_races=[usual | record for record in records])


def test_hundreds_of_tests_take_few_lines_and_hide_nothing_weak():
    partial = {"complete": False, "routine": False, "verdict": "some"}
    reports = [report(f"whole{n}", {"notes": ["with the faults crash"]}) for n in range(300)]
    reports += [report(f"burst{n}", {"method": "burst", "complete": False}) for n in range(20)]
    reports += [report("noted", {"notes": ["the schedule no longer fits"], "routine": False})]
    reports += [report("property", *[{}] * 50, partial, partial, partial | {"verdict": "fewer"})]

    assert summary_lines(reports, verbose=False) == [
        ("300 tests: every order tried (-v lists them)", False),
        ("20 tests: no round failed; a burst only samples the orders (-v lists them)", False),
        ("noted: all; the schedule no longer fits", True),
        ("property: some (2 races)", True),
        ("property: fewer", True),
    ]
    assert len(summary_lines(reports, verbose=True)) == 324
