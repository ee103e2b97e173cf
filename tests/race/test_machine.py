"""The parts of the scheduler that do no I/O, driven with scripted operations and times."""

import pytest

from pytest_publishrace.engine.activity import Timer
from pytest_publishrace.engine.attribution import Attribution
from pytest_publishrace.engine.background import Background
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.machine import Machine
from pytest_publishrace.engine.patience import Cause, Ending, Patience
from pytest_publishrace.engine.polling import Polling, Polls
from pytest_publishrace.engine.proc import Wait
from pytest_publishrace.engine.search.model import Status, enabled, with_late
from pytest_publishrace.engine.service import Holder, Operation, Outcome

NEW, READY, LATE, POLLING, BLOCKED, STALLED, DONE, _ = Status


def operation(signature=1, **facts):
    made = Operation()
    vars(made).update(signature=signature, **facts)
    return made


@pytest.fixture
def machine():
    machine = Machine([0, 1])
    machine.start(machine.lanes[0])
    return machine


def test_a_lane_goes_through_its_statuses(machine):
    lane, seen = machine.lanes[0], []
    for event in [
        lambda: machine.offer(lane, operation()),
        lambda: machine.take(lane) and machine.performed(lane, Outcome(holders=(Holder(1),))),
        lambda: machine.take(lane) and machine.performed(lane, Outcome(next=operation(outlasts=1))),
        lambda: machine.take(lane) and machine.rest([0]),
        lambda: machine.rest([]),
    ]:
        event()
        seen.append(lane.status)
    assert seen == [READY, BLOCKED, LATE, STALLED, DONE]


def test_an_impossible_transition_is_an_error(machine):
    with pytest.raises(RuntimeError, match="cannot go"):
        machine.freeze(machine.lanes[1])


def test_parallel_work_gets_lanes_of_its_own_actor(machine):
    lanes = [machine.offer(machine.lanes[0], operation()) for _ in range(3)]
    assert [(lane.index, lane.actor) for lane in lanes] == [(0, 0), (2, 0), (4, 0)]


@pytest.mark.parametrize(
    ("statuses", "behind", "ends"),
    [
        ([LATE, DONE, READY], {0: 0b011}, True),
        ([LATE, NEW, DONE], {0: 0b011}, False),
        ([LATE, BLOCKED, READY], {0: 0b011, 1: 0b001}, True),
        ([LATE, BLOCKED, READY], {0: 0b011, 1: 0b100}, False),
        ([LATE, DONE, READY], {}, False),
    ],
)
def test_a_build_ends_when_no_rival_can_move(statuses, behind, ends):
    groups = [0, 1, 2]
    assert (0 in with_late(enabled(statuses, groups), statuses, groups, behind)) == ends


@pytest.mark.parametrize(("sender", "is_the_actors"), [(None, True), (7, False)])
def test_what_reads_like_a_poll_is_the_actors_unless_the_poller_sent_it(
    machine, sender, is_the_actors
):
    background, sent = Background(), operation(thread=sender)
    background.learn([sent], [sent.signature])
    background.threads.add(7)
    attribution = Attribution(machine, Habits(5), background, {5: 0, 6: 1})
    assert attribution.hand_out([sent], machine.lanes[0]) == ([] if is_the_actors else [sent])


def test_a_loop_is_a_poll_only_while_it_has_not_ended_unaided(machine):
    polls, lane = Polls(), machine.lanes[0]
    polling = Polling(machine, Habits(5), polls, 0)

    def step(signature, now):
        machine.offer(lane, operation(signature))
        polling.take_turns(lane)
        polling.note(lane, machine.take(lane), now)

    for now in range(5):
        step(1, now)
    assert not polls.known
    step(1, 5.1)
    assert polls.known == {1}
    machine.start(machine.lanes[1])
    machine.rest([0])
    for signature in 1, 1, 1, 1, 2:
        step(signature, 6)
    assert (polls.known, polls.finite) == (set(), {1})


@pytest.mark.parametrize(
    ("kind", "began_alone", "ending", "at", "cause", "spoils"),
    [
        (Wait.LOCK, False, Ending.IN_A_STEP, 0.005, Cause.OTHERS, False),
        (Wait.LOCK, False, Ending.IN_A_STEP, 9, Cause.UNKNOWN, True),
        (Wait.LOCK, True, Ending.IN_A_STEP, 9, Cause.TIME, False),
        (Wait.LOCK, False, Ending.ALONE, 0.01, Cause.TIME, False),
        (Wait.LOOP, False, Ending.AT_A_STANDSTILL, 0.01, Cause.TIME, False),
        (Wait.LOOP, False, Ending.IN_A_STEP, 9, Cause.UNKNOWN, False),
    ],
)
def test_what_ends_a_silence_with_a_timer_of_10_ms(kind, began_alone, ending, at, cause, spoils):
    """Nine seconds stand for a slow machine, where nothing may be concluded too early."""
    patience = Patience(Habits(5))
    silence = patience.begin("site", [Timer(1, 0.01, kind, True)], 1, bool, 0)
    silence.began_alone, silence.passed_over = began_alone, True
    assert patience.end(silence, ending, at, 0) == spoils
    assert silence.site.cause is cause
    assert bool(silence.site.patience) == (cause is not Cause.OTHERS and not spoils)
