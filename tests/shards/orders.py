"""Two ways through a world's orders: all of them, and those that the search asks for."""

import os
from heapq import heappop, heappush
from itertools import count, permutations
from typing import NamedTuple

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from pytest_publishrace.engine.search.guide import Guide
from pytest_publishrace.engine.search.model import Model, Pruning, Status
from pytest_publishrace.engine.search.walk import Search
from tests.shards.world import FAULTS, OPERATIONS, ROWS, World, twins_of


def seeded(examples):
    """EXAMPLES=5000 in the environment makes a soak of it."""
    return settings(
        max_examples=int(os.environ.get("EXAMPLES", examples)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def programs(draw, most_steps):
    lanes = draw(st.integers(2, min(4, most_steps // 2)))
    names = st.sampled_from([*OPERATIONS, *["read", "write", "lock"] * 2])
    steps = st.tuples(names, st.integers(0, draw(st.integers(0, ROWS - 1))))
    scripts = st.lists(steps, min_size=1, max_size=most_steps // lanes).map(tuple)
    program = [draw(scripts)]
    while len(program) < lanes:
        program.append(draw(st.one_of(scripts, st.sampled_from(tuple(program)))))
    return program


fault_sets = st.lists(st.sampled_from(FAULTS), min_size=1, unique=True)


def kind_of(world):
    """The same for two runs if they differ only in the order of independent steps, or of twins."""
    lanes = range(len(world.program))

    def seen_as(order):
        return tuple(
            (
                tuple(
                    (fault, tuple(after[i] for i in order)) for fault, _, after in world.steps[n]
                ),
                world.answers[n],
            )
            for n in order
        )

    mirrors = (o for o in permutations(lanes) if [world.program[n] for n in o] == world.program)
    return min(map(seen_as, mirrors)), tuple(world.rows)


def brute_force(program, faults=()):
    """Each kind of run, with the fewest forced switches that lead to it. A fault counts as one."""
    fewest, seen, ties = {}, set(), count()
    queue = [(0, next(ties), World(program), None, faults)]
    while queue:
        cost, _, world, last, faults = heappop(queue)
        key = (last, *world.steps, *world.answers, *world.rows, *world.queues)
        if key in seen:
            continue
        seen.add(key)
        statuses = list(enumerate(world.statuses))
        lanes = [lane for lane, status in statuses if status in (Status.NEW, Status.READY)]
        lanes = lanes or [lane for lane, status in statuses if status is Status.LATE]
        if not lanes:
            fewest.setdefault(kind_of(world), cost)
        for lane in lanes:
            for fault in "", *(f for f in faults if f in world.faults_at(lane)):
                after = world.fork()
                after.take(lane, fault)
                forced = (last in lanes and lane != last) + bool(fault)
                goes_on = None if fault == "freeze" else lane
                heappush(
                    queue, (cost + forced, next(ties), after, goes_on, () if fault else faults)
                )
    return fewest


class Run(NamedTuple):
    kind: object
    claimed_before: int
    """What the report would have said, had the budget ended just before this run."""


def search(program, faults=(), pruning=Pruning.FULL, share=None, bits=None):
    model, runs = Model(twins_of(program), pruning), []
    searching = Search(model, faults, share)
    for plan in searching.plans():
        world, guide = World(program, bits), Guide(plan, model.kin, model)
        while choice := guide.choose(world.statuses):
            guide.record(choice, world.take(*choice))
        assert not guide.departure
        assert not guide.detour
        runs.append(Run(kind_of(world), searching.switches))
    return runs


def kinds(runs):
    return {run.kind for run in runs}
