"""One run, in which one lane moves at a time."""

import time
import zlib
from collections.abc import Callable, Sequence

from pytest_publishrace.postgres.locks import EVERYTHING, NOTHING, Footprint
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.statements import Kind
from pytest_publishrace.race.runtime.arena import Arena
from pytest_publishrace.race.runtime.tickets import HeldCall
from pytest_publishrace.race.scheduler.faults import Faults
from pytest_publishrace.race.scheduler.habits import Habits
from pytest_publishrace.race.scheduler.lanes import Lane, Stuck
from pytest_publishrace.race.scheduler.polling import Polling
from pytest_publishrace.race.scheduler.recorder import Recorder
from pytest_publishrace.race.scheduler.settling import Settling
from pytest_publishrace.race.scheduler.statement_steps import Progress, StatementSteps
from pytest_publishrace.race.scheduler.waiting import LockWaits
from pytest_publishrace.race.search.guide import Guide
from pytest_publishrace.race.search.model import LATE_REPLY, Choice, Effect, Status
from pytest_publishrace.race.search.schedule import MOST_STEPS

_COMMIT, _RESUME = zlib.crc32(b"implicit commit"), zlib.crc32(b"resume")
_ANY_STEP = ("crash", "freeze")
LONGEST_RUN = 4
"""As a multiple of the longest step."""


class Stage:
    def __init__(
        self, arena: Arena, habits: Habits, groups: Sequence[int], on_freeze: Callable[[], object]
    ) -> None:
        self._arena, self._habits, self._on_freeze = arena, habits, on_freeze
        self._traffic = traffic = arena.traffic
        self.lanes = [Lane(i, actor, groups[i]) for i, actor in enumerate(traffic.actors)]
        self.recorder = Recorder(traffic, self.lanes)
        self.waits = LockWaits(traffic, arena.limit, arena.db.address.ours)
        self._faults = Faults(traffic, self.lanes, arena.limit)
        self._polling = Polling(habits, self.lanes, arena.limit)
        self.settling = Settling(traffic, habits, self.lanes, arena.limit, self._faults.refuse)
        self._statements = StatementSteps(traffic, self.waits, self.settling.settle)
        self._fairness = arena.fairness
        for actor in traffic.actors:
            actor.fairness = arena.fairness if habits.stalls else None

    def play(self, guide: Guide) -> None:
        statuses = [lane.status for lane in self.lanes]
        longest = LONGEST_RUN * self._arena.limit
        deadline = time.monotonic() + longest
        for _ in range(MOST_STEPS):
            if time.monotonic() > deadline:
                raise Stuck(f"The actors were still making steps after {longest:g} s.")
            choice = guide.choose(statuses)
            if choice is None:
                return
            self.recorder.forced |= guide.just_forced
            try:
                effect, statuses = self._take(choice, guide.expected, statuses)
            except Stuck:
                guide.record(choice, None)
                raise
            guide.record(choice, effect)
        raise Stuck(f"The actors made more than {MOST_STEPS} steps in one run.")

    def _take(
        self, choice: Choice, expected: Effect | None, before: list[Status]
    ) -> tuple[Effect, list[Status]]:
        lane, doubtful = self.lanes[choice.lane], self.settling.attribution.doubtful
        lane.frozen, lane.silence = False, None
        doubtful.clear()
        stalled = (other for other in self.lanes if other.status is Status.STALLED)
        self._fairness.waiters = [other.actor.thread_id for other in stalled]
        uses_before, self.settling.picked_up = self._arena.db.direct_uses, False
        with self.waits.waking_in_order():
            effect = self._perform(lane, choice.fault, expected)
            woken = self._statements.wake_waiters(others_moved=not self.settling.was_simple)
        self._polling.take_turns(lane)
        if min(other.status for other in self.lanes) in (Status.BLOCKED, Status.STALLED):
            self._wait_for_anyone(lane)
        statuses = [other.status for other in self.lanes]
        self._note_hidden_ties(lane, statuses, self._arena.db.direct_uses != uses_before)
        others = tuple(
            (i, status, woken.get(other, EVERYTHING))
            for i, (other, status) in enumerate(zip(self.lanes, statuses, strict=True))
            if other is not lane and (other in woken or status not in before[i : i + 1])
        )
        footprint = effect.footprint
        if (released := self._traffic.closed_with_locks()) != NOTHING:
            footprint = footprint.union(released)
            if effect.locks and not choice.fault:
                self._habits.learn_disconnect(effect.signature)
        if self.settling.picked_up:
            footprint = EVERYTHING
        for _, _, theirs in others:
            footprint = footprint.union(theirs)
        return effect._replace(
            status=lane.status, footprint=footprint, others=others, arrivals=tuple(doubtful)
        ), statuses

    def _perform(self, lane: Lane, fault: str, expected: Effect | None) -> Effect:
        if not lane.started:
            lane.started = True
            lane.actor.start()
            self.settling.settle(lane)
            return Effect(0, Status.READY)
        if fault in _ANY_STEP:
            self.recorder.strike(lane, fault)
            if fault == "freeze":
                self._faults.freeze(lane, self._on_freeze)
            else:
                self._faults.crash(lane)
            self.settling.settle(lane)
            return Effect(0, Status.READY, EVERYTHING)
        if lane.ticket and lane.ticket.call:
            return self._call(lane, lane.ticket.call, fault)
        link = lane.link or (lane.ticket.link if lane.ticket else None)
        assert link
        is_ping = not lane.link and _is_ping(link)
        effect = self._statement(lane, link, fault, expected)
        # A pool's ping comes with some check-outs and not others, so it joins what follows it.
        if is_ping and lane.ticket and lane.ticket.link is link and not _is_ping(link):
            self.recorder.take_back()
            return self._perform(lane, fault, expected)
        return effect

    def _statement(self, lane: Lane, link: Link, fault: str, expected: Effect | None) -> Effect:
        ticket, lane.ticket, progress = lane.ticket, None, Progress()
        if ticket and link.parked:
            signature, use = ticket.signature, self._traffic.uses[link]
            step = self.recorder.add(
                lane, "sql" if link.parked.statement or link.parked.parsed else "commit"
            )
            step.begin, use.begin = use.begin, b""
            if use.locks.advisory and not link.in_transaction and use.owner != lane.index:
                self._habits.stop_pruning("a pooled connection carries an advisory lock")
            known = expected if expected and expected.signature == signature else None
            will_wait = known is not None and known.status is Status.BLOCKED
            progress = self._statements.send(lane, link, known.locks if known else None, will_wait)
        elif link.uncommitted:
            signature, step = _COMMIT, self.recorder.add(lane, "commit")
            progress = self._statements.commit(lane, link)
        else:
            waited = lane.last_step is not None and lane.last_step.waits_for
            signature, step = _RESUME, self.recorder.add(lane, "resume")
            step.note = "" if waited else "(gets the reply)"
        request = step.request = lane.request
        assert request
        values = hash(request.values) if step.kind == "sql" else 0
        lane.last_signature, answer = signature, (*request.tags, request.error and request.error[0])
        if lane.blockers:
            step.waits_for, answer = self.recorder.holders_of(lane), ()
        else:
            seen = (signature, values, answer, request.first_row)
            self._polling.note(lane, signature, object() if request.changed_rows else seen)
        late = fault == LATE_REPLY or signature in self._habits.followed_by_a_disconnect
        if late and lane.link and not lane.blockers and not link.uncommitted:
            step.then = "the reply is on its way"
        elif lane.link and not lane.blockers and not link.uncommitted:
            lane.link = None
            self._traffic.flush_notifications()
            if fault == "lost_commit" and progress.committed:
                self.recorder.strike(lane, fault)
                link.cut()
            else:
                link.let_go()
            self.settling.settle(lane)
        faults: tuple[str, ...] = () if signature == _RESUME else _ANY_STEP
        faults += ("lost_commit",) * progress.committed
        faults += (LATE_REPLY,) * bool(faults and (progress.committed or request.rows))
        return Effect(
            signature, Status.READY, progress.footprint, (), answer, values, progress.locks, faults
        )

    def _call(self, lane: Lane, call: HeldCall, fault: str) -> Effect:
        ticket, lane.ticket = lane.ticket, None
        assert ticket
        earlier = lane.last_step
        step = self.recorder.add(lane, "resume" if ticket.outlasting else "call")
        step.call, step.note = call, f"{call.service}: {call.action} ends"
        if ticket.outlasting and earlier and earlier.call is call:
            earlier.note, earlier.call = earlier.text, None
            earlier.then = "runs until the others have had their answer"
        call.owner, call.loses_reply = lane.index, fault == "lost_reply"
        lane.last_signature = ticket.signature
        lane.calls.append(call)
        call.let_go()
        self.settling.settle(lane)
        if call.loses_reply:
            self.recorder.strike(lane, fault)
        self._polling.note(lane, ticket.signature, (ticket.signature, call.detail, call.outcome))
        footprint = Footprint(0, self._traffic.monitor.resources.bit(call.service))
        faults = _ANY_STEP + ("lost_reply",) * call.ended
        return Effect(ticket.signature, Status.READY, footprint, faults=faults)

    def _note_hidden_ties(self, lane: Lane, statuses: list[Status], used_race_db: bool) -> None:
        """Locks say nothing about these ways for actors to affect each other."""
        if Status.STALLED in statuses:
            self._habits.learn_stalls()
            if lane.last_step and statuses[lane.index] is Status.STALLED:
                lane.last_step.then = "waits outside the database"
        if used_race_db and not lane.frozen:
            self._arena.actors_used_race_db = True
            self._habits.stop_pruning("an actor uses race_db itself")
        if any(link.listening for link in self._traffic.proxy.links):
            self._habits.stop_pruning("a connection listens for notifications")

    def _wait_for_anyone(self, lane: Lane) -> None:
        """Only time can help now: a slow actor, or a timeout in the application or the server."""
        started, blocked = time.monotonic(), list(self.waits.lanes)
        while min(other.status for other in self.lanes) in (Status.BLOCKED, Status.STALLED):
            left = started + self._arena.patience() - time.monotonic()
            if left <= 0:
                raise Stuck("Nobody can move.")
            self.settling.pass_background(builds_too=True)
            self.settling.wait_for_news(left, self.waits.any_has_ended)
            self.settling.settle(lane, caused=False)
            self._statements.wake_waiters(others_moved=True)
        if self.waits.lanes != blocked:
            self._habits.stop_pruning("a wait for a lock timed out")


def _is_ping(link: Link) -> bool:
    parked = link.parked
    return parked is not None and parked.shape.kind is Kind.PING and not link.in_transaction
