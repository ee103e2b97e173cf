"""Schedules that release 0.1.0 printed, with the actor of each step in its timeline."""

import pytest

from fixtures.corpus import RACES
from pytest_publishrace import RaceFound

STORED = {
    "lost_update": ("v1.2.a2b4a2.aa30", "abbbaa"),
    "voucher_used_twice": ("v1.2.a3b5a2.4e13", "aabbbbaa"),
    "loser_undoes_winner": ("v1.2.a2b2a3b4a3.134c", "abaaabbbbaaa"),
    "late_status": ("v1.2.a3b7a4.426a", "aabbbbbbaaaa"),
    "two_remote_customers": ("v1.2.a2b4a.58a6", "abbba"),
    "task_before_commit": ("v1.2.a2b3a.4736", "abba"),
    "job_claimed_twice": ("v1.2.a2b4a2.2fb1", "abbbaa"),
    "unguarded_state_change": ("v1.2.a2b4a2.b2e2", "abbbaa"),
    "old_heartbeat": ("v1.2.a2b2a2b2a4b4ab.a101", "abaabbaaaabbbbab"),
    "zombie_release": ("v1.2.aFab5a4.d39e", "abbbbaaaa"),
    "retry_with_changed_input": ("v1.2.a2b3a4.b408", "abbaaaa"),
    "insert_where_not_exists": ("v1.2.a2b3a.12c1", "abba"),
    "read_before_listen": ("v1.2.a2b4a.2d75", "abbba"),
    "stranded_advisory_lock": ("v1.2.a2b2a4.fadd", "abaaaa"),
    "foreign_key_deadlock": ("v1.2.a2b3a3b2.5180", "abbaaabb"),
}


@pytest.mark.parametrize("name", STORED)
def test_it_replays_the_same_order(name, race, race_db):
    schedule, order = STORED[name]
    with RACES[name].Racy(race_db.dsn, race_db.execute) as case, pytest.raises(RaceFound) as found:
        race.replay(schedule, **case.arguments(), timeout=0.3)
    run = found.value.run
    assert "".join("ab"[run.names.index(step.actor)] for step in run.steps) == order
    assert found.value.schedule == schedule
