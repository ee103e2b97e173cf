"""One run as a state machine. No I/O and no clock.

A lane is one line of work: an actor, or something that an actor has set going. It is in one
status, and every change of status is made here.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from pytest_publishrace.engine.search.model import Status
from pytest_publishrace.engine.service import Holder, Operation, Outcome

_OFFERING = {Status.READY, Status.LATE, Status.POLLING}
_RESTING = {Status.STALLED, Status.DONE}
_TRANSITIONS = {
    Status.NEW: {Status.WORKING},
    Status.WORKING: {*_OFFERING, *_RESTING, Status.BLOCKED},
    Status.READY: {Status.WORKING, Status.LATE, Status.POLLING},
    Status.LATE: {Status.WORKING},
    Status.POLLING: {Status.WORKING, Status.READY},
    Status.BLOCKED: {Status.WORKING},
    Status.STALLED: {*_OFFERING, Status.DONE},
    Status.DONE: _OFFERING,
}


@dataclass(slots=True, eq=False)
class Lane:
    index: int
    actor: int
    group: int
    status: Status
    operation: Operation | None = None
    """What it offers, or is blocked in."""
    last: Operation | None = None
    holders: tuple[Holder, ...] = ()
    polling: bool = False
    """Its last step asked again what it already knew."""

    @property
    def is_free(self) -> bool:
        return self.status is Status.WORKING or self.status in _RESTING

    @property
    def position(self) -> tuple[int, Hashable]:
        return self.group, self.last and self.last.signature


class Machine:
    def __init__(self, groups: Sequence[int]) -> None:
        """`groups` gives each actor the index of the first that is its twin."""
        self.lanes = [Lane(i, i, group, Status.NEW) for i, group in enumerate(groups)]
        self.mains = list(self.lanes)
        self.running: set[int] = set()
        """The actors that have started and not returned."""
        self.crashed: set[int] = set()

    @property
    def statuses(self) -> list[Status]:
        return [lane.status for lane in self.lanes]

    @property
    def is_at_a_standstill(self) -> bool:
        """Somebody is waiting, and nobody can move."""
        return min(self.statuses) in (Status.BLOCKED, Status.STALLED)

    def having(self, status: Status) -> list[Lane]:
        return [lane for lane in self.lanes if lane.status is status]

    def owes_an_answer(self, lane: Lane) -> bool:
        return lane.index in self.running

    def start(self, lane: Lane) -> None:
        self._move(lane, Status.WORKING)
        self.running.add(lane.index)

    def offer(self, lane: Lane, operation: Operation) -> Lane:
        """Give it to `lane`, or if that is taken, to another lane of the same actor."""
        if not lane.is_free:
            lane = self._free_lane(lane.actor)
        lane.operation, operation.lane = operation, lane.index
        if operation.outlasts is not None:
            self._move(lane, Status.LATE)
        else:
            self._move(lane, Status.POLLING if lane.polling else Status.READY)
        return lane

    def take(self, lane: Lane) -> Operation:
        """Its operation is about to be performed, or has been woken."""
        operation, lane.operation, lane.holders = lane.operation, None, ()
        assert operation
        self._move(lane, Status.WORKING)
        lane.last, lane.polling = operation, False
        return operation

    def performed(self, lane: Lane, outcome: Outcome) -> None:
        if outcome.holders:
            lane.operation, lane.holders = lane.last, outcome.holders
            self._move(lane, Status.BLOCKED)
        elif outcome.next:
            self.offer(lane, outcome.next)

    def rest(self, running: Collection[int]) -> None:
        """Nothing more is on its way, and only these actors have yet to return."""
        self.running.intersection_update(running)
        for lane in self.lanes:
            resting = Status.STALLED if self.owes_an_answer(lane) else Status.DONE
            if lane.status in (Status.WORKING, Status.STALLED) and lane.status is not resting:
                self._move(lane, resting)

    def freeze(self, lane: Lane) -> None:
        if lane.status is not Status.LATE:
            self._move(lane, Status.LATE)

    def crash(self, lane: Lane) -> None:
        self.crashed.add(lane.actor)

    def poll(self, lane: Lane) -> None:
        lane.polling = True
        if lane.status is Status.READY:
            self._move(lane, Status.POLLING)

    def stop_polling(self, lane: Lane) -> None:
        """There may be something new for it to see."""
        lane.polling = False
        if lane.status is Status.POLLING:
            self._move(lane, Status.READY)

    def _free_lane(self, actor: int) -> Lane:
        """An actor's lanes are those whose index is its own, modulo the number of actors."""
        index, width = actor, len(self.mains)
        while index < len(self.lanes) and not self.lanes[index].is_free:
            index += width
        while len(self.lanes) <= index:
            main = self.mains[len(self.lanes) % width]
            self.lanes.append(Lane(len(self.lanes), main.actor, main.group, Status.DONE))
        return self.lanes[index]

    def _move(self, lane: Lane, status: Status) -> None:
        if status not in _TRANSITIONS[lane.status]:
            raise RuntimeError(f"lane {lane.index} cannot go from {lane.status!r} to {status!r}")
        lane.status = status
