"""The search against a brute force that shares no logic with it. No database."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_publishrace.engine.search.model import Pruning
from tests.shards.orders import brute_force, fault_sets, kinds, programs, search, seeded

pytestmark = pytest.mark.timeout(1800)


def compare(program, faults=(), pruning=Pruning.FULL):
    fewest, runs = brute_force(program, faults), search(program, faults, pruning)
    assert kinds(runs) == set(fewest)
    tried = set()
    for run in runs:
        if run.kind not in tried:
            assert fewest[run.kind] > run.claimed_before, "it was claimed before it was run"
        tried.add(run.kind)
    return runs


@seeded(120)
@given(programs(most_steps=7))
def test_each_kind_of_run_is_made_once_and_the_simplest_first(program):
    after_the_sweep = [run.kind for run in compare(program) if run.claimed_before > 0]
    assert len(after_the_sweep) == len(set(after_the_sweep))


@seeded(40)
@given(programs(most_steps=6), fault_sets)
def test_each_fault_strikes_at_each_step_of_each_order(program, faults):
    compare(program, faults)


@pytest.mark.parametrize("pruning", list(Pruning)[1:], ids=lambda pruning: pruning.name)
@seeded(15)
@given(programs(most_steps=6), st.just(()) | fault_sets)
def test_pruning_less_loses_nothing(pruning, program, faults):
    compare(program, faults, pruning)
