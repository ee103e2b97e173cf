"""A verdict does not depend on where the work runs, on pauses, or on the machine's speed.

The oracles are the corpus's own labels, and the orders of `draws.py` as arithmetic gives them.
`make test` takes some of the combinations, and `make test-all` many more.
"""

import random
from itertools import product

import pytest

from fixtures.corpus import RACES
from tests.verdicts.conftest import finds_a_race
from tests.verdicts.homes import HOMES, housed, slow_down

IN_ANY_HOME = [
    "lost_update",
    "voucher_used_twice",
    "loser_undoes_winner",
    "late_status",
    "job_claimed_twice",
    "unguarded_state_change",
    "insert_where_not_exists",
]
IN_THIS_PROCESS = [
    "two_remote_customers",
    "task_before_commit",
    "retry_with_changed_input",
    "foreign_key_deadlock",
]
"""These keep something in memory, or raise."""
WAYS = list(product(HOMES, [False, True], [0, 1], [False, True]))
"""A home, a pause, added reads, a slow machine."""


def sample(cases, quick, slow):
    """Seeded. The homes take turns."""
    random.Random(0).shuffle(cases)
    turns = zip(*([case for case in cases if home in case] for home in HOMES), strict=False)
    chosen = [case for turn in turns for case in turn][: quick + slow]
    return [pytest.param(*c, marks=[pytest.mark.slow] * (n >= quick)) for n, c in enumerate(chosen)]


@pytest.mark.parametrize(
    ("cast", "home", "pause", "reads", "slow"),
    sample([(cast, *way) for cast in ("Two", "Three", "Four") for way in WAYS], 4, 92),
)
def test_every_order_is_run(race, race_db, monkeypatch, cast, home, pause, reads, slow):
    monkeypatch.setattr("pytest_publishrace.engine.budget.SPARE_STEPS", 0)
    if slow:
        slow_down(monkeypatch)
    seen = set()
    with housed(home, race_db, "draws", cast, pause, reads) as (case, actors, _):
        report = race.explore(actors, lambda run: seen.add(tuple(map(tuple, run.results))))
    assert seen == case.outcomes()
    assert report.complete
    assert not report.notes


@pytest.mark.parametrize(
    ("name", "cast", "home", "pause", "reads", "slow"),
    sample(
        [
            (name, cast, *way)
            for name, cast, way in product(RACES, [2, 3, 4], WAYS)
            if name in IN_ANY_HOME or (way[0] != "process" and name in IN_THIS_PROCESS)
        ],
        2,
        58,
    ),
)
@pytest.mark.parametrize("variant", ["Racy", "Fixed"])
def test_the_corpus_keeps_its_verdicts(
    race, race_db, send, monkeypatch, variant, name, cast, home, pause, reads, slow
):
    monkeypatch.setattr("pytest_publishrace.engine.budget.SPARE_STEPS", 0)
    if slow:
        slow_down(monkeypatch)
    with housed(home, race_db, name, variant, pause, reads) as (case, actors, reset):
        count, bystander = len(actors), send("TABLE settings")
        actors |= {f"bystander {n}": bystander for n in range(count, cast)}

        def check(run):
            del run.results[count:]
            case.check(run)

        options = {"reset": reset, "faults": case.faults, "timeout": 2}
        if variant == "Racy":
            finds_a_race(race, actors, check, **options)
        else:
            assert race.explore(actors, check, **options).complete
