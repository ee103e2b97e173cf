"""Releases all actors from a barrier, round after round.

A barrier lines up only the actors' starts. So some rounds also hold their statements and release
them together, some release a random half at a time, and some leave them alone. A style that has
failed is kept for the next round.
"""

import random
import resource
import statistics
import threading
import time
from collections.abc import Callable

from pytest_publishrace.errors import Inconclusive, RaceFound
from pytest_publishrace.postgres.link import Link
from pytest_publishrace.postgres.requests import Request
from pytest_publishrace.race.arena import Arena
from pytest_publishrace.race.failures import Failure
from pytest_publishrace.race.lanes import Stuck
from pytest_publishrace.race.report import Report, plural
from pytest_publishrace.race.schedule import MOST_STEPS
from pytest_publishrace.race.table import printable_lines
from pytest_publishrace.race.timeline import Run, Step
from pytest_publishrace.race.traffic import ENDLESS, Ticket
from pytest_publishrace.race.trials import NO_SQL, Check

STYLES = ("together", "free", "together", "staggered")
SECONDS_AFTER_A_FAILURE = 10
"""Rounds that fail slowly, as deadlocks do, are not all waited for."""
REST_BEFORE_BUILDS_END = 0.25


def burst(arena: Arena, check: Check | None, rounds: int) -> Report:
    __tracebackhide__ = True
    _allow_descriptors(4 * len(arena.traffic.actors) + 512)
    report, spreads, style, saw_sql = Report(), [], 0, False
    first: tuple[Run, Failure, int, float] | None = None
    while report.schedules < rounds:
        report.schedules += 1
        with arena.trial():
            with arena.running():
                run = _Round(arena, STYLES[style % len(STYLES)], report.schedules).play()
            saw_sql = saw_sql or bool(arena.traffic.statements - arena.background)
            if not saw_sql and not run.errors and not run.stuck:
                raise Inconclusive(NO_SQL)
            failure = arena.judge(run, check)
        starts = [actor.left_at for actor in arena.traffic.actors]
        spreads.append(max(starts) - min(starts))
        if not failure:
            style += 1
            continue
        report.failed_rounds += 1
        first = first or (run, failure, report.schedules, time.monotonic())
        if run.stuck:
            first = (run, failure, report.schedules, 0.0)
        if time.monotonic() > first[3] + SECONDS_AFTER_A_FAILURE:
            break
    report.spread = statistics.median(spreads)
    report.verdict = (
        f"{report.failed_rounds} of {plural(report.schedules, 'round')} failed, with "
        f"{len(arena.traffic.actors)} actors and a spread of {report.spread * 1000:.2f} ms"
    )
    if first:
        run, failure, number, _ = first
        text = (
            f"{report.verdict}. In round {number}:\n\n{failure.text}\n\n"
            "A burst has no order to replay. race.explore finds one and shows it."
        )
        raise RaceFound(printable_lines(text), "", run, report) from (
            failure.cause if failure.kind == "check" else None
        )
    report.notes.append("a burst only samples the orders")
    return report


class _Round:
    def __init__(self, arena: Arena, style: str, seed: int) -> None:
        self._arena, self._traffic, self._style = arena, arena.traffic, style
        self._random = random.Random(seed)
        self._run = Run([actor.name for actor in arena.traffic.actors])
        self._beat: list[Callable[[], None]] = []
        self._builds: list[Ticket] = []
        self._sent: dict[Link, Request] = {}
        self._expected = len(arena.traffic.actors)
        self._running = self._expected
        self._rested = 0.0
        self._since_a_return = 0

    def play(self) -> Run:
        arena, traffic = self._arena, self._traffic
        ours = traffic.our_threads()
        before = traffic.activity.thread_times(ours)

        def helpers() -> list[int]:
            times = traffic.activity.thread_times(ours)
            return [t for t, used in times.items() if arena.background or used != before.get(t)]

        traffic.statements.clear()
        barrier = threading.Barrier(len(traffic.actors))
        for actor in traffic.actors:
            actor.start(barrier)
        arena.may_hold_advisory_locks = True
        try:
            self._serve()
            arena.drain_afterwork(helpers)
        except Stuck as stuck:
            self._run.stuck = arena.describe_stuck(str(stuck), lambda _: "has not returned")
        arena.collect(self._run)
        return self._run

    def _serve(self) -> None:
        arena, traffic = self._arena, self._traffic
        returned_at = heard_at = time.monotonic()
        while True:
            heard, now = (
                traffic.poll(0.0005 if self._beat or self._builds else 0.01),
                time.monotonic(),
            )
            self._gather()
            if (running := sum(actor.running for actor in traffic.actors)) < self._running:
                self._running, returned_at, self._rested, self._since_a_return = (
                    running,
                    now,
                    0.0,
                    0,
                )
            if heard or traffic.proxy.busy:
                heard_at = now
            if self._beat and len(self._beat) >= min(self._expected, running - len(self._builds)):
                self._release()
            elif not heard or not running:
                idle = traffic.until_idle(0.05 if self._beat else 0.002)
                if self._gather():
                    continue
                if not idle and not self._beat:
                    heard_at = now
                elif self._beat:
                    self._expected = len(self._beat)
                    self._release()
                elif self._builds:
                    self._rest(time.monotonic() - now)
                elif not running:
                    return
            if not running and self._since_a_return > ENDLESS:
                return self._let_go()
            if self._builds and self._since_a_return > ENDLESS * len(traffic.actors):
                self._end_builds()  # the others are polling for them
            if now - returned_at > arena.limit or (
                now - heard_at > arena.timeout and now - heard_at > arena.patience()
            ):
                if not running:
                    return
                raise Stuck(f"No actor returned for {now - returned_at:.0f} s.")

    def _gather(self) -> bool:
        traffic, news = self._traffic, False
        while traffic.arrivals:
            ticket = traffic.arrivals.popleft()
            if not self._running and ticket.signature in self._arena.background:
                self._since_a_return = ENDLESS + 1  # the drain knows when to stop for a poller
            news = True
            self._since_a_return += 1
            if ticket.outlasting:
                self._builds.append(ticket)
                continue
            if len(self._run.steps) < MOST_STEPS:
                link, call = ticket.link, ticket.call
                self._run.steps.append(
                    Step("", "sql" if link else "call", link.parked if link else None, call)
                )
            if self._style == "free" or not self._running:
                traffic.let_pass(ticket, whole_transaction=False)
            else:
                self._beat.append(lambda ticket=ticket: self._send(ticket))  # type: ignore[misc]
        for link in [link for link in self._sent if not link.busy]:
            request, news = self._sent.pop(link), True
            if link.uncommitted and request.changed_rows:
                self._beat.append(lambda link=link: _deliver(link))  # type: ignore[misc]
            else:
                _deliver(link)
        return news

    def _send(self, ticket: Ticket) -> None:
        if ticket.link and ticket.link.parked:
            self._traffic.uses[ticket.link].worked = True
            self._sent[ticket.link] = ticket.link.start(hold_commit=True)
            ticket.link.pump()
        else:
            self._traffic.let_pass(ticket)

    def _release(self) -> None:
        beat, self._beat = self._beat, []
        self._random.shuffle(beat)
        if self._style == "staggered":
            half = self._random.randint(1, len(beat))
            beat, self._beat = beat[:half], beat[half:]
        for send in beat:
            send()

    def _rest(self, seconds: float) -> None:
        """Builds end when the other actors have their answer, or show that they need them to."""
        self._rested += seconds
        everyone_answered = self._running <= len(self._builds)
        blocked = self._running <= len(self._builds) + len(self._traffic.proxy.busy)
        if not self._running or self._rested > (
            0.002 if everyone_answered or blocked else REST_BEFORE_BUILDS_END
        ):
            self._end_builds()

    def _let_go(self) -> None:
        self._style = "free"
        self._release()
        self._end_builds()
        for link in self._sent:
            _deliver(link)

    def _end_builds(self) -> None:
        builds, self._builds, self._rested, self._since_a_return = self._builds, [], 0.0, 0
        for ticket in builds:
            self._traffic.let_pass(ticket)


def _deliver(link: Link) -> None:
    link.deliver()
    link.pump()


def _allow_descriptors(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < needed:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(needed, hard) if hard > 0 else needed, hard)
        )
