"""One run in which one lane moves at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from pytest_publishrace.engine.activity import HORIZON
from pytest_publishrace.engine.faults import OF_ACTORS, Strike
from pytest_publishrace.engine.footprint import EVERYTHING, NOTHING, Footprint
from pytest_publishrace.engine.machine import Lane, Machine
from pytest_publishrace.engine.origin import where_in
from pytest_publishrace.engine.patience import Ending
from pytest_publishrace.engine.polling import Polling
from pytest_publishrace.engine.search.guide import Guide
from pytest_publishrace.engine.search.model import (
    ALL,
    LATE_REPLY,
    Choice,
    Effect,
    Pruning,
    Status,
)
from pytest_publishrace.engine.search.schedule import MOST_LANES, MOST_STEPS
from pytest_publishrace.engine.service import Operation, Outcome, Stuck
from pytest_publishrace.engine.setting import Setting
from pytest_publishrace.engine.settling import Settling
from pytest_publishrace.engine.timeline import Fault, Run, Step

LONGEST_RUN = 4
"""As a multiple of the longest step."""


class Scheduler:
    def __init__(self, setting: Setting, ticks: Sequence[int] = ()) -> None:
        """Each of `ticks` opens a poller's tick, which is ordered like a further actor."""
        self._setting, self._habits, self._traffic = setting, setting.habits, setting.traffic
        self._now, self._ticks = setting.traffic.activity.now, ticks
        self.machine = Machine(setting.groups_with(ticks))
        self.settling = Settling(setting, self.machine)
        self.polling = Polling(self.machine, self._habits, setting.polls, self._now())
        self.run = Run([actor.name for actor in setting.actors])
        self.digests: list[int] = []
        self.touched = NOTHING
        """By the actors."""
        self._last_steps: dict[Lane, Step] = {}
        self._has_found_work: set[Lane] = set()
        self._forced = False

    def play(self, guide: Guide) -> None:
        longest = LONGEST_RUN * self._habits.limit
        deadline = self._now() + longest
        while choice := guide.choose(self.machine.statuses):
            self._forced |= guide.just_forced  # a start is not shown, so it may be carried on
            try:
                if self._now() > deadline:
                    raise Stuck(f"The actors were still making steps after {longest:g} s.")
                if len(guide.choices) >= MOST_STEPS:
                    raise Stuck(f"The actors made more than {MOST_STEPS} steps in one run.")
                effect = self._take(choice, guide.expected)
            except Stuck:
                guide.record(choice, None)
                raise
            if self.settling.spoiled:
                guide.leave_model()
            guide.record(choice, effect)

    def doing(self, actor: int) -> str:
        for lane in self.machine.lanes:
            if lane.actor == actor and lane.holders:
                return f"waits for a lock held by {self._holders_of(lane)}"
            if lane.actor == actor and lane.operation:
                return "is at"
        return "has not returned, and sends no statement"

    def _take(self, choice: Choice, expected: Effect | None) -> Effect:
        machine, setting, attribution = self.machine, self._setting, self.settling.attribution
        lane, before = machine.lanes[choice.lane], machine.statuses
        attribution.unawaited.clear()
        setting.frozen = setting.frozen and not (lane.status is Status.LATE and self._froze(lane))
        stalled = machine.having(Status.STALLED)
        setting.fairness.waiters = [setting.actors[other.actor].thread_id for other in stalled]
        for service in setting.services:
            service.before_step()
        effect = self._move(lane, choice.fault, expected)
        woken = self._wake(lane, self.settling.was_simple)
        self.polling.take_turns(lane)
        if machine.is_at_a_standstill:
            self._outwait_standstill(lane, woken)
        footprint = effect.footprint.union(woken.pop(lane, NOTHING))
        others = tuple(
            (other.index, other.status, woken.get(other, EVERYTHING))
            for other in machine.lanes
            if other is not lane
            and (other in woken or other.status not in before[other.index : other.index + 1])
        )
        for _, _, theirs in others:
            footprint = footprint.union(theirs)
        self._draw_lessons(lane)
        return effect._replace(
            status=lane.status,
            footprint=footprint,
            others=others,
            arrivals=tuple(operation.signature for operation in attribution.unawaited),
            behind=self._behind(lane),
        )

    def _move(self, lane: Lane, fault: str, expected: Effect | None) -> Effect:
        if lane.status is Status.NEW:
            self._start(lane)
        elif fault in OF_ACTORS:
            self._strike(lane, fault)
            (self._freeze if fault == "freeze" else self._crash)(lane)
            self.settling.settle(lane)
        else:
            return self._step(lane, fault, expected)
        self.digests.append(0)
        return Effect(0, Status.READY, EVERYTHING if fault else NOTHING)

    def _start(self, lane: Lane) -> None:
        self.machine.start(lane)
        actors = self._setting.actors
        if lane.actor < len(actors):
            actors[lane.actor].start()
            return self.settling.settle(lane)
        self._await_tick(lane)
        self.machine.rest([index for index, actor in enumerate(actors) if actor.running])

    def _await_tick(self, lane: Lane) -> None:
        signature = self._ticks[lane.actor - len(self._setting.actors)]
        held, period = self._setting.drain.held, self._setting.background.period
        deadline = self._now() + max(HORIZON, 2 * period)
        while not (opener := next((o for o in held if o.signature == signature), None)):
            if not self._traffic.wait_for_timers(deadline):
                return
            self.settling.gather(None)
        held.remove(opener)
        self.machine.offer(lane, opener)

    def _step(self, lane: Lane, fault: str, expected: Effect | None) -> Effect:
        step = self._record(lane, lane.operation)
        of_actors = tuple(f for f in OF_ACTORS if f != "crash" or lane not in self.settling.workers)
        outcome = self._perform(lane, fault, expected)
        operation = step.operation = lane.last or step.operation
        self.digests.append(operation.digest)
        if outcome.holders:
            step.waits_for = self._holders_of(lane)
        elif fault == LATE_REPLY or (outcome.next and outcome.next.kind == "resume"):
            step.then = "the reply is on its way"
        elif lane.operation and lane.operation.outlasts is not None:
            step.then = "runs until its rivals have had their answer"
        if fault in operation.faults and fault != LATE_REPLY:
            self._strike(lane, fault)
        if not outcome.holders:
            self._note(lane, operation)
        is_reply = operation.kind == "resume" and operation.outlasts is None
        return Effect(
            operation.signature,
            Status.READY,
            outcome.footprint,
            answer=() if outcome.holders else operation.answer,
            values=operation.values,
            memo=outcome.memo,
            faults=() if is_reply else of_actors * (not operation.is_inside) + operation.faults,
        )

    def _perform(self, lane: Lane, fault: str, expected: Effect | None) -> Outcome:
        operation = self.machine.take(lane)
        is_expected = expected and expected.signature == operation.signature
        memo = expected.memo if expected and is_expected and not self._setting.chance else None
        self._setting.saw(lane, operation)
        return self._go_on(lane, operation.perform(fault, memo), fault, expected)

    def _go_on(self, lane: Lane, outcome: Outcome, fault: str, expected: Effect | None) -> Outcome:
        prelude = lane.last
        if outcome.may_idle and not self.machine.owes_an_answer(lane):
            outcome = outcome._replace(holders=())
        self.machine.performed(lane, outcome)
        if lane.actor < len(self._setting.actors):
            self.touched = self.touched.union(NOTHING if outcome.is_prelude else outcome.footprint)
        self.settling.was_simple = True
        if lane.status is Status.WORKING:
            self.settling.settle(lane)
        if outcome.is_prelude and prelude and lane.operation and lane.operation.joins(prelude):
            return self._perform(lane, fault, expected)
        return outcome

    def _note(self, lane: Lane, operation: Operation) -> None:
        setting = self._setting
        if endless := self.polling.note(lane, operation, self._now()):
            setting.background.learn(endless, (o.signature for o in endless if not o.after))
            self._habits.reconsider()
        if lane.actor < len(setting.actors):
            return
        # A poller that has found work may find more, so its next tick is ordered too.
        if operation.wrote and operation.kind == "sql" and setting.background.is_news(operation):
            self._has_found_work.add(lane)
        if lane.status is Status.DONE and lane in self._has_found_work:
            self._has_found_work.remove(lane)
            self._await_tick(lane)

    def _wake(self, lane: Lane, alone: bool) -> dict[Lane, Footprint]:
        """What each woken lane touched. What else the step did is under its own lane."""
        woken: dict[Lane, Footprint] = {}
        while True:
            results = [service.after_step(alone) for service in self._setting.services]
            moved = [pair for _, pairs in results for pair in pairs]
            for footprint, _ in results:
                woken[lane] = woken.get(lane, NOTHING).union(footprint)
            for operation, outcome in moved:
                other = self.machine.lanes[operation.lane or 0]
                if outcome.next and other.operation is not operation:
                    self.settling.assign(self.machine.offer(lane, outcome.next), to_a_worker=True)
                    woken[lane] = woken[lane].union(outcome.footprint)
                    continue
                self.machine.take(other)
                footprint = self._go_on(other, outcome, LATE_REPLY, None).footprint
                woken[other] = woken.get(other, NOTHING).union(footprint)
            if not any(outcome.is_prelude for _, outcome in moved):
                return woken
            alone = False

    def _outwait_standstill(self, lane: Lane, woken: dict[Lane, Footprint]) -> None:
        """Only time can help now: a slow actor, or a timeout in the application or a server."""
        machine, setting, started = self.machine, self._setting, self._now()
        blocked = machine.having(Status.BLOCKED)
        setting.fairness.time_passes = True
        while machine.is_at_a_standstill:
            if (until := started + setting.longest_silence()) <= self._now():
                raise Stuck("Nobody can move.")
            busy = [other for other in machine.lanes if other.status is not Status.DONE]
            ending = Ending.AT_A_STANDSTILL if len(busy) > 1 else Ending.ALONE
            if self.settling.flush(lane):
                ending = Ending.IN_A_STEP
            else:
                until = min(until, self._traffic.time_out())
                self.settling.wait_for_news(until, self._traffic.has_woken)
            self.settling.settle(lane, ending)
            for other, footprint in self._wake(lane, alone=False).items():
                woken[other] = woken.get(other, NOTHING).union(footprint)
        setting.fairness.time_passes = False
        if machine.having(Status.BLOCKED) != blocked:
            self._habits.stop_pruning("a wait for a lock ended by itself")

    def _draw_lessons(self, lane: Lane) -> None:
        machine, settling, setting = self.machine, self.settling, self._setting
        if len(machine.lanes) > MOST_LANES:
            raise Stuck(f"The actors had more than {MOST_LANES} things under way at once.")
        if len(machine.lanes) > len(machine.mains):
            self._habits.prune_less(Pruning.DISTINCT_TWINS)
        if machine.having(Status.STALLED):
            self._habits.stop_pruning("an actor waits for another outside the database")
            self._habits.lessons += not setting.stalls
            setting.stalls = True
            if lane.status is Status.STALLED and lane in self._last_steps:
                self._last_steps[lane].then = "waits outside the database"
        if self._has_silent_work(lane.actor):
            self._habits.stop_pruning("a webhook's handler waits outside the database")
        for operation in settling.attribution.unawaited:
            work = lane.last and lane.last.signature, operation.signature
            if settling.timer_age is None and not settling.has_waited:
                setting.shared.prompt.add(work)
            elif work not in setting.shared.prompt:
                if not settling.has_waited:
                    setting.patience.came_late(settling.timer_age or 0.0)
                self._try_for_a_heartbeat(operation)

    def _has_silent_work(self, actor: int) -> bool:
        """More is under way for it than its lanes show."""
        machine, calls = self.machine, self._setting.calls.get(actor, ())
        if not (under_way := sum(call.is_under_way for call in calls)):
            return False
        busy = sum(one.actor == actor and one.status is not Status.DONE for one in machine.lanes)
        return under_way + (actor in machine.running) > busy

    def _try_for_a_heartbeat(self, operation: Operation) -> None:
        """While its actor is held, see whether this work on a timer ever ends."""
        machine, setting = self.machine, self._setting
        lane, tried = machine.lanes[operation.lane or 0], setting.background.tried
        if lane.operation is not operation or lane.actor not in machine.running:
            return
        if operation.signature not in tried | setting.background.signatures:
            tried.add(operation.signature)
            machine.take(lane).lane = None
            setting.drain.held.append(operation)
            setting.drain.outlast(self.settling.movers, thorough=True, actors_at_work=True)
            self.settling.gather(None)
            self._habits.reconsider()

    def _behind(self, lane: Lane) -> int:
        lanes, operation = self.machine.lanes, lane.operation
        if lane.holders and all(holder.lane is not None for holder in lane.holders):
            return sum({1 << lanes[holder.lane or 0].group for holder in lane.holders})
        if operation and operation.outlasts is not None and not self._froze(lane):
            return self._habits.rivals.get(operation.outlasts, ALL) | 1 << lane.group
        return ALL

    def _froze(self, lane: Lane) -> bool:
        step = self._last_steps.get(lane)
        return bool(step and step.kind == "fault" and self.run.fault == ("freeze", lane.actor))

    def _crash(self, lane: Lane) -> None:
        """To the services it is as if the process had gone. Its sockets stay, and so its pool."""
        self.machine.crash(lane)
        own = (other for other in self.machine.lanes if other not in self.settling.workers)
        lanes = [other.index for other in own if other.actor == lane.actor]
        for service in self._setting.services:
            service.abandon(lanes)
        self.settling.refuse(lane)

    def _freeze(self, lane: Lane) -> None:
        self.machine.freeze(lane)
        self._setting.frozen = True
        self._serve_during(self._setting.pass_time)
        for service in self._setting.services:
            service.before_step()  # what `on_freeze` did is no actor's doing

    def _serve_during(self, work: Callable[[], object]) -> None:
        """`work` may use the application."""
        traffic, done, limit = self._traffic, Future[object](), self._habits.limit

        def run() -> None:
            try:
                done.set_result(work())
            except BaseException as error:
                done.set_exception(error)
            traffic.wake()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        while not done.done():
            if not traffic.wait(lambda: done.done() or traffic.arrivals, limit):
                raise Stuck(f"on_freeze had not returned after {limit:g} s.")
            while traffic.arrivals:
                traffic.arrivals.popleft().let_pass()
        thread.join()
        done.result()

    def _record(self, lane: Lane, operation: Operation | None) -> Step:
        assert operation
        where = ""
        if self.machine.owes_an_answer(lane) and operation.kind != "resume":
            where = where_in(self._setting.actors[lane.actor].frames())
        step = Step(self._setting.names[lane.actor], operation, where, self._forced)
        self._forced, self._last_steps[lane] = False, step
        self.run.steps.append(step)
        return step

    def _strike(self, lane: Lane, fault: str) -> None:
        self.run.fault = Fault(fault, lane.actor)
        self._record(lane, Strike(fault))

    def _holders_of(self, lane: Lane) -> str:
        names = set()
        for index, has_left in lane.holders:
            if index is not None:
                name = self._setting.names[self.machine.lanes[index].actor]
                names.add(f"a connection that {name} used" if has_left else name)
        return " and ".join(sorted(names)) or "a connection outside the race"
