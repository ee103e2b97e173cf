"""One round of a burst."""

import random
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from functools import partial

from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.postgres.proxy.requests import Request
from pytest_publishrace.race.runtime.arena import Arena
from pytest_publishrace.race.runtime.draining import ENDLESS
from pytest_publishrace.race.runtime.tickets import Ticket
from pytest_publishrace.race.scheduler.lanes import Stuck
from pytest_publishrace.race.search.schedule import MOST_STEPS
from pytest_publishrace.race.timeline import Run, Step

SHORT_REST, LONG_REST = 0.002, 0.25


class Style(Enum):
    FREE = auto()
    TOGETHER = auto()
    """Each actor's next statement or implicit commit waits for the others', and they go at once."""
    STAGGERED = auto()
    """The same, but only a random part of them goes."""


class Round:
    def __init__(self, arena: Arena, style: Style, seed: int) -> None:
        self._arena, self._traffic, self._style = arena, arena.traffic, style
        self._random = random.Random(seed)
        self._run = Run([actor.name for actor in arena.traffic.actors])
        self._beat: list[Callable[[], None]] = []
        self._builds: list[Ticket] = []
        self._sent: dict[Link, Request] = {}
        self._running = self._beat_size = len(arena.traffic.actors)
        self._returned_at = self._active_at = time.monotonic()
        # Both count from the last return of an actor.
        self._rested, self._requests = 0.0, 0

    def play(self) -> Run:
        arena, traffic = self._arena, self._traffic
        ours = traffic.our_threads()
        before = traffic.activity.thread_times(ours)

        def helpers() -> list[int]:
            times = traffic.activity.thread_times(ours)
            return [t for t, used in times.items() if arena.background or used != before.get(t)]

        traffic.statements.clear()
        arena.leftovers.may_include_advisory_locks = True
        barrier = threading.Barrier(len(traffic.actors))
        for actor in traffic.actors:
            actor.start(barrier)
        try:
            while self._serve():
                self._require_progress()
            self._let_everything_go()
            arena.draining.after_a_run(helpers)
        except Stuck as stuck:
            self._run.stuck = arena.describe_stuck(str(stuck), lambda _: "has not returned")
        arena.collect(self._run)
        return self._run

    def _serve(self) -> bool:
        """Handle what has come, and say whether the round goes on."""
        traffic, started = self._traffic, time.monotonic()
        holding = self._beat or self._builds or not self._running
        heard = traffic.poll(0.0005 if holding else 0.01)
        self._gather()
        if heard or traffic.proxy.busy:
            self._active_at = time.monotonic()
        expected = min(self._beat_size, self._running - len(self._builds))
        if self._beat and len(self._beat) >= expected:
            self._release()
        elif not heard or not self._running:
            idle = traffic.until_idle(0.05 if self._beat else 0.002)
            if self._gather() or not (idle or self._beat):
                self._active_at = time.monotonic()
            elif self._beat:
                self._beat_size = len(self._beat)  # the rest wait for a lock or a connection
                self._release()
            elif self._builds:
                self._rest(time.monotonic() - started)
            elif not self._running:
                return False
        if self._builds and self._requests > ENDLESS * len(traffic.actors):
            self._end_builds()  # the others are polling for them
        overdue = time.monotonic() - self._returned_at > self._arena.limit
        return bool(self._running) or not (overdue or self._requests > ENDLESS)

    def _require_progress(self) -> None:
        arena, now = self._arena, time.monotonic()
        silent, waited = now - self._active_at, now - self._returned_at
        if waited > arena.limit or (silent > arena.timeout and silent > arena.patience()):
            raise Stuck(f"No actor returned for {waited:.1f} s.")

    def _gather(self) -> bool:
        running = sum(actor.running for actor in self._traffic.actors)
        if running < self._running:
            self._running, self._returned_at = running, time.monotonic()
            self._rested, self._requests = 0.0, 0
        tickets = self._traffic.take_arrivals()
        for ticket in tickets:
            self._admit(ticket)
        answered = [link for link in self._sent if not link.busy]
        for link in answered:
            if self._sent.pop(link).changed_rows and link.uncommitted:
                self._beat.append(link.let_go)
            else:
                link.let_go()
        return bool(tickets or answered)

    def _admit(self, ticket: Ticket) -> None:
        is_poller = not self._running and ticket.signature in self._arena.background
        self._requests += ENDLESS + 1 if is_poller else 1  # the drain knows when to stop for one
        if ticket.outlasting:
            return self._builds.append(ticket)
        request = ticket.link.parked if ticket.link else None
        if request and request.only_prepares:
            return self._traffic.let_pass(ticket, whole_transaction=False)
        if len(self._run.steps) < MOST_STEPS:
            self._run.steps.append(Step("", "sql" if request else "call", request, ticket.call))
        if self._style is Style.FREE or not self._running:
            self._traffic.let_pass(ticket, whole_transaction=False)
        else:
            self._beat.append(partial(self._send, ticket))

    def _send(self, ticket: Ticket) -> None:
        if ticket.link and ticket.link.parked:
            self._traffic.uses[ticket.link].worked = True
            self._sent[ticket.link] = ticket.link.start(hold_commit=True)
            ticket.link.pump()
        else:
            self._traffic.let_pass(ticket)

    def _release(self) -> None:
        self._random.shuffle(self._beat)
        count = len(self._beat)
        if self._style is Style.STAGGERED:
            count = self._random.randint(1, count)
        going, self._beat = self._beat[:count], self._beat[count:]
        for send in going:
            send()

    def _rest(self, seconds: float) -> None:
        """Builds end when the other actors have their answer, or show that they need them to."""
        self._rested += seconds
        accounted_for = self._running <= len(self._builds) + len(self._traffic.proxy.busy)
        if not self._running or self._rested > (SHORT_REST if accounted_for else LONG_REST):
            self._end_builds()

    def _end_builds(self) -> None:
        builds, self._builds, self._rested, self._requests = self._builds, [], 0.0, 0
        for ticket in builds:
            self._traffic.let_pass(ticket)

    def _let_everything_go(self) -> None:
        self._style = Style.FREE
        self._release()
        self._end_builds()
        for link in self._sent:
            link.let_go()
