"""Releases all actors from a barrier, round after round.

A barrier lines up only the actors' starts, so most rounds hold their operations too. A style that
has failed is kept for the next round.
"""

import random
import resource
import statistics
import threading
from enum import Enum, auto

from pytest_publishrace.engine.activity import HORIZON, movers
from pytest_publishrace.engine.failures import Failure
from pytest_publishrace.engine.machine import Lane, Machine
from pytest_publishrace.engine.polling import Polling
from pytest_publishrace.engine.proof import Proof
from pytest_publishrace.engine.runs import NO_SQL, Check, finish
from pytest_publishrace.engine.search.model import Status
from pytest_publishrace.engine.search.schedule import MOST_STEPS
from pytest_publishrace.engine.service import Stuck
from pytest_publishrace.engine.setting import Setting
from pytest_publishrace.engine.settling import Settling
from pytest_publishrace.engine.table import printable_lines
from pytest_publishrace.engine.timeline import Run, Step
from pytest_publishrace.engine.verdict import Note, Remark, Report, Stop
from pytest_publishrace.errors import Inconclusive, RaceFound


class Style(Enum):
    FREE = auto()
    TOGETHER = auto()
    """Each actor's next operation waits for the others', and they go at once."""
    STAGGERED = auto()
    """The same, but only a random part of them goes."""


STYLES = (Style.TOGETHER, Style.FREE, Style.TOGETHER, Style.STAGGERED)
SECONDS_AFTER_A_FAILURE = 10
"""Rounds that fail slowly, as deadlocks do, are not all waited for."""


def burst(setting: Setting, check: Check | None, rounds: int) -> Report:
    __tracebackhide__ = True
    _allow_descriptors(4 * len(setting.actors) + 512)
    report, proof = Report(stop=Stop.SAMPLED, actors=len(setting.actors)), Proof(setting)
    spreads, style, now = [], 0, setting.shared.activity.now
    first: tuple[Run, Failure, int, float] | None = None
    while report.schedules < rounds and not (first and now() > first[3]):
        report.schedules += 1
        with setting.undone():
            with setting.running(audited=report.schedules == 1):
                run = _Round(setting, STYLES[style % len(STYLES)], report.schedules).play()
            if not setting.has_seen_work and not run.errors and not run.stuck:
                raise Inconclusive(NO_SQL)
            failure = setting.judge(run, check)
        proof.observe(run)
        starts = [actor.left_at for actor in setting.actors]
        spreads.append(max(starts) - min(starts))
        if not failure:
            style += 1
            continue
        report.failed_rounds += 1
        if run.stuck or not first:
            first = (
                run,
                failure,
                report.schedules,
                0 if run.stuck else now() + SECONDS_AFTER_A_FAILURE,
            )
    report.spread = statistics.median(spreads)
    if first:
        run, failure, number, _ = first
        text = (
            f"{report.verdict}. In round {number}:\n\n{failure.text}\n\n"
            "A burst has no order to replay. race.explore finds one and shows it."
        )
        raise RaceFound(printable_lines(text), "", run, report) from (
            failure.cause if failure.kind == "check" else None
        )
    report.remarks += [Remark(Note.SAMPLED), *proof.remarks(with_faults=False)]
    return report


class _Round:
    """The policy that moves many lanes at once. It does not know whose each operation is."""

    def __init__(self, setting: Setting, style: Style, seed: int) -> None:
        self._setting, self._style, self._random = setting, style, random.Random(seed)
        self._traffic, self._now = setting.traffic, setting.shared.activity.now
        self._machine = Machine(setting.groups)
        self._settling = Settling(setting, self._machine)
        self._polling = Polling(self._machine, setting.habits, setting.polls, self._now())
        self._run = Run([actor.name for actor in setting.actors])
        self._first_mark = self._traffic.mark()
        self._size = 1 if style is Style.FREE else len(setting.actors)
        """How many operations make a beat. The other actors wait for a lock or a connection."""
        self._returned = self._moved = self._now()

    def play(self) -> Run:
        setting, machine = self._setting, self._machine
        setting.fairness.time_passes = True
        barrier = threading.Barrier(len(setting.actors))
        for lane, actor in zip(machine.lanes, setting.actors, strict=True):
            machine.start(lane)
            actor.start(barrier)
        try:
            while self._beat():
                pass
            finish(setting, self._settling, self._run, thorough=False)
        except Stuck as stuck:
            self._run.stuck = setting.describe_stuck(str(stuck), lambda _: "has not returned")
        setting.collect(self._run)
        return self._run

    def _beat(self) -> bool:
        """Say whether the round goes on."""
        machine, setting, running = self._machine, self._setting, len(self._machine.running)
        self._settling.gather(machine.lanes[0], self._are_enough)
        self._returned = self._now() if len(machine.running) < running else self._returned
        if (waited := self._now() - self._returned) > setting.habits.limit:
            raise Stuck(f"No actor returned for {waited:.1f} s.")
        if machine.running and setting.drain.held:
            while setting.drain.held:
                setting.drain.held.pop().let_pass()
        if ready := machine.having(Status.READY):
            self._size = min(self._size, len(ready))
            self._random.shuffle(ready)
            is_staggered = self._style is Style.STAGGERED
            self._release(ready[: self._random.randint(1, len(ready))] if is_staggered else ready)
        elif not self._traffic.until_idle(0.05) or self._traffic.arrivals:
            pass
        elif builds := machine.having(Status.LATE):
            if not self._awaits_a_sleeper(builds):
                self._release(builds)
        elif pollers := machine.having(Status.POLLING):
            self._polling.take_turns(pollers[-1])
        elif not machine.running and not self._settling.awaits_follow_up():
            return self._awaits_later_work()
        elif (due := self._traffic.time_out()) < self._moved + setting.longest_silence():
            self._settling.wait_for_news(due)
        elif not self._settling.wait_for_news(self._moved + setting.longest_silence()):
            if machine.running:
                raise Stuck(f"No actor returned for {self._now() - self._returned:.1f} s.")
            return False
        return True

    def _are_enough(self) -> bool:
        return len(self._traffic.arrivals) >= max(min(self._size, len(self._machine.running)), 1)

    def _awaits_a_sleeper(self, builds: list[Lane]) -> bool:
        """A caller that sleeps between two tries has yet to have its answer."""
        setting = self._setting
        if len(self._machine.running) <= len(builds) or not self._machine.having(Status.STALLED):
            return False
        if self._awaits_a_timer(setting.longest_sleep):
            return True
        if self._now() > self._moved + HORIZON / 2:
            setting.longest_sleep = HORIZON / 6  # it waits for the build itself
        return False

    def _awaits_later_work(self) -> bool:
        quiet, steps = self._setting.shared.quiet, self._run.steps
        sites = {step.operation.course for step in steps}
        if steps and sites <= quiet and not self._setting.patience.has_missed_work:
            return False
        if self._awaits_a_timer(self._setting.habits.timeout + HORIZON):
            self._setting.patience.has_missed_work |= bool(self._traffic.arrivals)
            return True
        if not (self._setting.patience.has_missed_work or self._setting.background.pollers):
            quiet |= sites
        return False

    def _awaits_a_timer(self, seconds: float) -> bool:
        """Wait for the next one that is due that soon after the last release."""
        threads = movers(self._first_mark, self._traffic.mark())
        now, due = self._now(), self._setting.drain.next_timer(threads, self._moved, seconds)
        if waits := due > now:
            self._settling.wait_for_news(due)
        return waits

    def _release(self, lanes: list[Lane]) -> None:
        operations = [self._machine.take(lane) for lane in lanes]
        for operation in operations:
            operation.let_pass(alone=True)
        self._moved = self._now()
        for lane, operation in zip(lanes, operations, strict=True):
            self._setting.saw(lane, operation)
            if len(self._run.steps) < MOST_STEPS and operation.kind in ("sql", "call"):
                self._run.steps.append(Step("", operation))
            if endless := self._polling.note(lane, operation, self._moved):
                self._setting.background.learn(endless, (o.signature for o in endless))


def _allow_descriptors(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < needed:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(needed, hard) if hard > 0 else needed, hard)
        )
