"""After a step, waits until every lane has either offered its next operation or cannot."""

from collections.abc import Callable, Hashable

from pytest_publishrace.engine.activity import HORIZON, Timer, movers
from pytest_publishrace.engine.attribution import Attribution
from pytest_publishrace.engine.fairness import lines_of
from pytest_publishrace.engine.machine import Lane, Machine
from pytest_publishrace.engine.patience import GRACE, Cause, Ending, Silence
from pytest_publishrace.engine.search.model import Status
from pytest_publishrace.engine.service import Operation, Stuck
from pytest_publishrace.engine.setting import Setting

BRIEF = 0.001
FLUSHES = 10
"""Background work may be queued for the same connection as a stalled actor, several deep."""
MOST_REFUSALS = 20


class Settling:
    def __init__(self, setting: Setting, machine: Machine) -> None:
        self._setting, self._machine = setting, machine
        self._traffic, self._habits, self._drain = setting.traffic, setting.habits, setting.drain
        self._patience, self._background = setting.patience, setting.background
        self._now = setting.traffic.activity.now
        threads = {actor.thread_id: index for index, actor in enumerate(setting.actors)}
        self.attribution = Attribution(machine, self._habits, self._background, threads)
        self._silences: dict[Lane, tuple[Hashable, Hashable, Silence]] = {}
        """With the site and the line of each."""
        self._mark = self._first_mark = self._others_mark()
        self._stepped_at = self._now()
        self._refusals = 0
        self.workers: set[Lane] = set()
        """The lanes in which a worker does an actor's job. It does not die with that actor."""
        self.was_simple = False
        """All that happened after the last step was that its actor offered the next."""
        self.has_waited = False
        """After the last step, something came on a timer."""
        self.spoiled = ""
        """The step after which a timeout fired only because others were held."""
        self.unproven: set[Hashable] = set()
        """Sites whose timers were not waited for."""
        self.passed_over: dict[int, tuple[float, float]] = {}
        """The timer of each thread that was not waited for: when it was set, and is due."""
        self.timer_age: float | None = None
        """If one of those came due in the last step: how long ago it was set."""

    @property
    def movers(self) -> list[int]:
        return [*movers(self._first_mark, self._others_mark()), *self._setting.shared.heard]

    def settle(self, current: Lane, ending: Ending = Ending.IN_A_STEP) -> None:
        if ending is Ending.IN_A_STEP:
            self._stepped_at = self._now()
        self.has_waited, self.timer_age = False, None
        self.was_simple = ending is Ending.IN_A_STEP and self._offers_its_next(current)
        if self.was_simple:
            return
        flushes, offered, waited_since, expects_more = 0, 0, self._now(), False
        lags = (self._patience.lag(silence) for _, _, silence in self._silences.values())
        lag_until = waited_since + max(lags, default=0.0)
        while True:
            looked_at = self._now()
            if count := self.gather(current):
                if expects_more:
                    self._patience.followed_up(self._now() - waited_since)
                if ending is Ending.IN_A_WAIT and not self._silences:
                    self._patience.waited((current.position, offered), looked_at - waited_since)
                offered, waited_since = offered + count, self._now()
            timers, now = self._timers(), self._now()
            for thread, (since, due) in list(self.passed_over.items()):
                if due <= now:
                    self.timer_age = max(self.timer_age or 0.0, now - since)
                    del self.passed_over[thread]
            site = current.position, offered
            more_until = waited_since + self._for_more(current, site, timers)
            until = max(lag_until, more_until, self._review(timers, ending))
            if expects_more := until > looked_at and self.awaits_follow_up():
                self.flush(current)
            if until > looked_at:
                self.has_waited = self.wait_for_news(until) or self.has_waited
                ending = Ending.IN_A_WAIT if ending is Ending.IN_A_STEP else ending
            elif self._silences and flushes < FLUSHES and self.flush(current):
                flushes, ending = flushes + 1, Ending.IN_A_STEP
            else:
                break
        if self.awaits_follow_up():
            self._setting.calls.clear()  # it has not come
        elif more_until > waited_since:
            self._patience.waited(site, None)
        for _, _, silence in self._silences.values():
            silence.passed_over = True
        self._mark = self._others_mark()

    def gather(self, current: Lane | None, enough: Callable[[], object] = bool) -> int:
        """Hand out what comes until the application rests. Return how much the lanes got."""
        machine, count = self._machine, 0
        while True:
            if not self._traffic.until_idle(self._habits.limit, enough):
                raise Stuck(f"The application was still busy after {self._habits.limit:g} s.")
            arrivals = self._drain.take()
            unowned = self.attribution.hand_out(arrivals, current)
            self._drain.held += unowned
            for lane in (machine.lanes[o.lane] for o in arrivals if o.lane is not None):
                if current and lane is not current:
                    self.assign(lane, to_a_worker=current in self.workers)
            count += len(arrivals) - len(unowned)
            machine.rest([i for i, actor in enumerate(self._setting.actors) if actor.running])
            dead = [lane for lane in machine.lanes if lane.actor in machine.crashed]
            if not any(map(self.refuse, dead)):
                return count

    def assign(self, lane: Lane, to_a_worker: bool) -> None:
        if to_a_worker and not self._machine.owes_an_answer(lane):
            self.workers.add(lane)
        else:
            self.workers.discard(lane)

    def refuse(self, lane: Lane) -> bool:
        """A dead actor's handlers still run, but nothing that they send may count."""
        if not lane.operation or lane.status is Status.BLOCKED or lane in self.workers:
            return False
        if (operation := self._machine.take(lane)).kind != "sql":
            self._setting.calls.pop(lane.actor, None)  # that was its follow-up
        operation.refuse()
        self._refusals += 1
        name = self._setting.names[lane.actor]
        if self._refusals == MOST_REFUSALS and lane.actor < len(self._setting.actors):
            self._setting.actors[lane.actor].interrupt()
        elif self._refusals > 10 * MOST_REFUSALS:
            raise Stuck(f"{name} was made to crash, but its service keeps retrying.")
        return True

    def flush(self, current: Lane) -> bool:
        """An actor may be waiting for background work, or for a connection that it holds."""
        held = self._drain.held
        if not held or self._setting.frozen:
            return False
        for opener in list(held):
            stalled = {lane: lane.position for lane in self._machine.having(Status.STALLED)}
            tick, due = list[Operation](), [opener]
            while due and len(tick) < 1000:
                for operation in due:
                    held.remove(operation)
                    operation.let_pass()
                tick, before = tick + due, len(held)
                self.gather(None)
                due = [o for o in held[before:] if o.signature not in self._background.openers]
            self._background.record(tick)
            for lane, position in stalled.items():
                by_proxy = lane.group not in self._habits.own_senders and not opener.thread
                known = self._habits.follows[position]
                if by_proxy and lane.status is not Status.STALLED and opener.signature not in known:
                    known.add(opener.signature)  # it may have been the lane's own
                    self._habits.lessons += 1
        return True

    def wait_for_news(self, until: float, also: Callable[[], object] = bool) -> bool:
        owing = [self._setting.actors[lane.actor] for lane in self._machine.having(Status.STALLED)]
        return self._traffic.wait_for_timers(
            until, lambda: also() or not all(actor.running for actor in owing)
        )

    def _offers_its_next(self, lane: Lane) -> bool:
        """The usual case needs no look at any thread: nobody else has run."""
        traffic, machine = self._traffic, self._machine
        if self._silences or self._background.signatures or self._patience.probe:
            return False
        if lane.actor in machine.crashed or not (lane.is_free and machine.owes_an_answer(lane)):
            return False
        actor = self._setting.actors[lane.actor]
        traffic.wait(lambda: traffic.arrivals or not actor.running, BRIEF)
        if len(traffic.arrivals) != 1 or not actor.running or self._others_mark() != self._mark:
            return False
        if any(service.is_busy(False) for service in traffic.services):
            return False
        self._drain.meet(operation := traffic.arrivals.popleft())
        machine.offer(lane, operation)
        self._habits.own_senders.add(lane.group)
        return True

    def _others_mark(self) -> dict[int, int]:
        mark = self._traffic.mark()
        for actor in self._setting.actors:
            mark.pop(actor.thread_id, None)
        return mark

    def _timers(self) -> list[Timer]:
        stalled = (self._setting.actors[x.actor] for x in self._machine.having(Status.STALLED))
        threads = {*movers(self._mark, self._others_mark()), *(a.thread_id for a in stalled)}
        ignored = self._background.threads | self._setting.fairness.held_back
        return self._traffic.activity.timers(threads - ignored)

    def _for_more(self, lane: Lane, site: Hashable, timers: list[Timer]) -> float:
        """How long to wait for work that no lane is owed."""
        if self.awaits_follow_up():
            return self._patience.follow_up or self._habits.limit
        if not self._setting.has_seen_work and self._machine.statuses[0] is Status.DONE:
            # A server that has yet to connect may be at work without our knowing of it.
            return HORIZON * (lane.index == 0 and self._setting.actors[0].error is None)
        setting, now = self._setting, self._now()
        actors = {actor.thread_id for actor in setting.actors}
        tickers = (
            self._traffic.activity.timers(setting.shared.heard) if setting.shared.heard else []
        )
        near = [t for t in timers + tickers if t.due - now < self._drain.horizon(t)]
        near = [timer for timer in near if timer.thread not in actors]
        wait = self._patience.for_more(site)
        if wait and (setting.may_hide_timers or any(timer.due < now + wait for timer in near)):
            return wait
        if near or setting.may_hide_timers:
            last = lane.last.after if lane.last and lane.last.kind == "resume" else lane.last
            self.unproven.add(last and last.course)
        for timer in near:
            since, due = self.passed_over.get(timer.thread, (now, timer.due))
            is_the_same = abs(due - timer.due) < GRACE / 4
            self.passed_over[timer.thread] = since if is_the_same else now, timer.due
        return 0.0

    def awaits_follow_up(self) -> bool:
        """Whether an actor that has answered has yet to come back to a call, as it does to poll."""
        machine = self._machine
        return any(
            any(call.awaits_follow_up() for call in calls)
            and all(lane.status is Status.DONE for lane in machine.lanes if lane.actor == actor)
            for actor, calls in self._setting.calls.items()
        )

    def _review(self, timers: list[Timer], ending: Ending) -> float:
        """Keep the record of silences up to date. Return until when to wait for them."""
        now, fairness, until = self._now(), self._setting.fairness, 0.0
        for lane in self._machine.mains:
            site = line = None
            if lane.status is Status.STALLED:
                actor = self._setting.actors[lane.actor]
                line = lines_of(actor.frames())
                site = lane.position, line
            if lane in self._silences and self._silences[lane][0] != site:
                self._end_silence(lane, ending, now)
            if site and lane not in self._silences:
                own = lane.group in self._habits.own_senders or any(
                    timer.thread == actor.thread_id for timer in timers
                )
                is_held_back = actor.thread_id in fairness.held_back
                gave_up = (lambda: fairness.time_passes) if is_held_back else actor.gave_up()
                silence = self._patience.begin(
                    site, timers, actor.thread_id if own else None, gave_up, now
                )
                others = (other for other in self._machine.lanes if other is not lane)
                silence.began_alone = all(o.status in (Status.NEW, Status.DONE) for o in others)
                self._silences[lane] = site, line, silence
            if site and not self._silences[lane][2].passed_over:
                until = max(until, self._silences[lane][2].until)
        return until

    def _end_silence(self, lane: Lane, ending: Ending, now: float) -> None:
        _, line, silence = self._silences.pop(lane)
        timeouts = self._setting.fairness.timeouts
        spoiled = self._patience.end(silence, ending, now, self._stepped_at)
        if spoiled:
            self.spoiled = lane.last.text if lane.last else "an actor's start"
        if silence.site.cause is Cause.TIME:
            timeouts.discard(line)
        elif silence.gave_up(now + self._habits.limit):
            timeouts.add(line)
        if lane.status is Status.DONE:
            self._habits.follows[lane.position].add(0)
