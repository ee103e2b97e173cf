"""Shards together are the unsplit search. No database."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_publishrace.engine.search.model import Pruning
from pytest_publishrace.engine.search.shards import Share
from tests.shards.orders import brute_force, fault_sets, kinds, programs, search, seeded
from tests.shards.world import ROWS

pytestmark = pytest.mark.timeout(1800)
counts = st.integers(1, 4)


def split(program, count, faults=(), pruning=Pruning.FULL):
    """Each shard has a server of its own, and so its own numbers for the resources."""
    shares, shards = [Share(index, count) for index in range(count)], []
    for share in shares:
        bits = [4 << n for n in range(2 * ROWS + 1)]
        random.Random(share.index).shuffle(bits)
        shards.append(search(program, faults, pruning, share, bits))
    assert len({(share.basis, share.parts) for share in shares}) == 1
    return shards


def compare(program, count, faults=(), pruning=Pruning.FULL):
    fewest, shards = brute_force(program, faults), split(program, count, faults, pruning)
    assert set().union(*map(kinds, shards)) == set(fewest)
    # The summary claims the least that any shard claims.
    for claim in range(max(fewest.values())):
        tried = {run.kind for runs in shards for run in runs if run.claimed_before < claim}
        assert tried >= {kind for kind, switches in fewest.items() if switches <= claim}


@seeded(60)
@given(programs(most_steps=7), counts)
def test_shards_cover_every_order(program, count):
    compare(program, count)


@seeded(20)
@given(programs(most_steps=6), counts, fault_sets, st.sampled_from(Pruning))
def test_shards_cover_every_fault_however_little_is_pruned(program, count, faults, pruning):
    compare(program, count, faults, pruning)


READ, WRITE = ("read", 0), ("write", 0)


@pytest.mark.parametrize(
    "program",
    [
        [(READ, WRITE, READ, WRITE)] * 3,
        [(READ, WRITE) * 3, (WRITE, READ) * 4],
        [(WRITE,) * 6, (READ,) * 7],
    ],
    ids=["twins", "two writers", "one writer"],
)
def test_shards_are_about_even_and_repeat_little(program):
    whole, shards = search(program), split(program, 2)
    assert set().union(*map(kinds, shards)) == kinds(whole)
    assert sum(map(len, shards)) < 1.15 * len(whole)
    assert max(map(len, shards)) < 0.7 * len(whole)
