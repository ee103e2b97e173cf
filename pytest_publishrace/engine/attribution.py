"""Decides whose each operation is. No I/O.

One lane moves at a time, so it is nearly always that lane's. The rest is for a step that wakes a
stalled actor, an actor that works in parallel with itself, and background work.
"""

from collections.abc import Mapping

from pytest_publishrace.engine.background import Background
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.machine import Lane, Machine
from pytest_publishrace.engine.search.model import Status
from pytest_publishrace.engine.service import Operation


class Attribution:
    def __init__(
        self, machine: Machine, habits: Habits, background: Background, threads: Mapping[int, int]
    ) -> None:
        """`threads` gives the actor of each actor's own thread. Any further actors are ticks."""
        self._machine, self._habits, self._background = machine, habits, background
        self._threads = threads
        self.unawaited: list[Operation] = []
        """What a lane got though it was owed none, since this was last cleared."""

    def hand_out(self, operations: list[Operation], current: Lane | None) -> list[Operation]:
        """Returns those that are background. `current` is None if that is what last moved."""
        machine, background, unproven, unowned = self._machine, self._background, [], []
        for operation in operations:
            if lane := self._proven_owner(operation):
                machine.offer(lane, operation)
            else:
                unproven.append(operation)
        stalled = set(machine.having(Status.STALLED))
        unproven.sort(key=lambda o: (o.signature in background.signatures, o.signature, o.values))
        for at, operation in enumerate(unproven):
            lane = self._likely_owner(operation, current, unproven[at + 1 :])
            if not lane:
                unowned.append(operation)
                continue
            if not self._is_tick(lane):
                background.threads.discard(operation.thread or 0)
            is_plain = len(operations) == 1 and stalled <= {lane}
            if is_plain and operation.signature not in background.signatures:
                self._habits.follows[lane.position].add(operation.signature)
            if not self._is_due(lane) and not self._is_tick(lane):
                self.unawaited.append(operation)
            machine.offer(lane, operation)
        return unowned

    def _proven_owner(self, operation: Operation) -> Lane | None:
        machine, earlier = self._machine, operation.after
        owner = machine.lanes[earlier.lane] if earlier and earlier.lane is not None else None
        actor = self._threads.get(operation.thread or 0)
        if actor is None or actor not in machine.running or (owner and owner.actor == actor):
            return owner
        self._habits.own_senders.add(machine.lanes[actor].group)
        return machine.lanes[actor]

    def _likely_owner(
        self, operation: Operation, current: Lane | None, later: list[Operation]
    ) -> Lane | None:
        background, signature = self._background, operation.signature
        if signature in background.named or (operation.after and not current):
            return None
        is_known, from_a_poller = (
            signature in background.signatures,
            operation.thread in background.threads,
        )
        in_a_tick = current and self._is_tick(current) and signature not in background.openers
        if in_a_tick and (is_known or from_a_poller):
            return current
        if from_a_poller and (is_known or not current):
            return None
        mains = [current, *self._machine.mains] if current else self._machine.mains
        candidates = list(dict.fromkeys(filter(self._is_due, mains)))
        if is_known or not (current or operation.thread):
            candidates = [c for c in candidates if c.group not in self._habits.own_senders]
        if is_known:
            return next((lane for lane in candidates if self._may_send(lane, signature)), None)
        if current and current.is_free:
            candidates.append(current)
        follows, others = self._habits.follows, {other.signature for other in later}
        likely = (lane for lane in candidates if signature in follows[lane.position])
        unclaimed = (lane for lane in candidates if not follows[lane.position] & others)
        return next(likely, None) or next(unclaimed, current)

    def _may_send(self, lane: Lane, signature: int) -> bool:
        """While an actor owes an answer, what arrives is presumed its own."""
        known = self._habits.follows[lane.position]
        return signature in known or not known

    def _is_due(self, lane: Lane) -> bool:
        return lane.is_free and self._machine.owes_an_answer(lane)

    def _is_tick(self, lane: Lane) -> bool:
        return lane.actor >= len(self._threads)
