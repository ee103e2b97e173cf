"""What all the runs of one race share: the actors, the state that they start from, the lessons."""

from __future__ import annotations

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from pytest_publishrace.engine import proc
from pytest_publishrace.engine.activity import HORIZON
from pytest_publishrace.engine.actors import Actor, twin_groups
from pytest_publishrace.engine.background import Background
from pytest_publishrace.engine.drain import Drain
from pytest_publishrace.engine.failures import Failure, failure_of, own_frames
from pytest_publishrace.engine.fairness import Fairness
from pytest_publishrace.engine.faults import FAULTS
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.loops import Loop
from pytest_publishrace.engine.machine import Lane
from pytest_publishrace.engine.patience import Patience
from pytest_publishrace.engine.polling import Polls
from pytest_publishrace.engine.proc import Wait
from pytest_publishrace.engine.service import Operation, Service
from pytest_publishrace.engine.services import Services
from pytest_publishrace.engine.timeline import Run
from pytest_publishrace.engine.traffic import Traffic
from pytest_publishrace.engine.verdict import Note
from pytest_publishrace.errors import PublishraceError

__tracebackhide__ = True
Hook = Callable[[], Any]
FREEZE = timedelta(minutes=10)
SECONDS_TO_STOP = 0.25


@dataclass(frozen=True)
class Options:
    timeout: float
    reset: Hook | None = None
    on_freeze: Hook | None = None
    prune: bool = True
    background: Sequence[str] = ()
    polls: Sequence[str] = ()


class Setting:
    def __init__(
        self,
        database: Service,
        others: Services,
        loop: Loop,
        works: Mapping[str, Hook],
        options: Options,
    ) -> None:
        self.services, self.shared, self._loop = [database, *others], others, loop
        self._works, self._options = works, options
        self.names = defaultdict(lambda: "background", enumerate(works))
        self.groups = twin_groups(list(works.values()))
        self.habits = Habits(options.timeout, options.prune)
        self.background, self.polls, self.patience = Background(), Polls(), Patience(self.habits)
        self.fairness = Fairness(others.activity)
        self.actors: list[Actor] = []
        self.stored_background: frozenset[int] = frozenset()
        self.stalls = self.chance = self.has_seen_work = self.frozen = False
        self.longest_sleep = HORIZON
        self.calls: defaultdict[int, list[Operation]] = defaultdict(list)
        """Each actor's in this run."""
        self._met: set[int] = set()
        self._late_errors: dict[str, BaseException] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        shared, activity = self.shared, self.shared.activity
        if shared.racing:
            raise PublishraceError("A race cannot start inside another race, or inside its check.")
        with ExitStack() as cleanup:
            shared.racing = True
            cleanup.callback(setattr, shared, "racing", False)
            cleanup.callback(self._loop.pause)
            for error in self._catch_up().values():
                raise error
            traffic = self.traffic = Traffic(self.services, activity)
            cleanup.callback(traffic.close)
            self.drain = Drain(traffic, self.background, self.habits.timeout, self._meet)
            traffic.actors = self.actors
            for name, work in self._works.items():
                self.actors.append(Actor(name, work, self._loop, traffic.wake))
                cleanup.callback(self.actors[-1].dismiss)
            with self.drain.holding():
                activity.exact = proc.AVAILABLE
                activity.exact = traffic.until_idle(1) and activity.exact
                self.drain.listen(shared.heard)
                for service in self.services:
                    cleanup.enter_context(service.racing(self.habits))
                self._restores = [cleanup.enter_context(s.saved()) for s in self.services]
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *details: Any) -> None:
        self._cleanup.__exit__(*details)

    @property
    def may_hide_timers(self) -> bool:
        activity = self.shared.activity
        return not activity.exact or activity.peers.hidden

    def groups_with(self, ticks: Sequence[int]) -> list[int]:
        return self.groups + [len(self.groups) + ticks.index(tick) for tick in ticks]

    @contextmanager
    def undone(self) -> Iterator[None]:
        """One run and its check. Whatever they do is undone afterwards."""
        try:
            if self._options.reset:
                self._loop.finish(self._options.reset())
            yield
            self._catch_up()  # the check may have used the application
        finally:
            with ExitStack() as stack:
                if self.background.signatures or any(s.needs_cleaning() for s in self.services):
                    stack.enter_context(self.drain.holding())
                    self.drain.now()
                    for service in self.services:
                        service.clean_up(after_check=True)
                for restore in self._restores:
                    restore()

    @contextmanager
    def running(self, audited: bool) -> Iterator[None]:
        self.calls.clear()
        self.frozen = self.fairness.time_passes = False
        for actor in self.actors:
            actor.fairness = self.fairness if self.stalls else None
        with self.drain.holding(), ExitStack() as audits:
            self.drain.now()
            for service in self.services:
                service.before_run()
            for service in self.services if audited else ():
                audits.enter_context(service.audited())
            try:
                yield
            finally:
                self.fairness.time_passes = True
                self._stop_actors()
                for service in self.services:
                    service.clean_up(after_check=False)
        self._late_errors = self._catch_up()

    def saw(self, lane: Lane, operation: Operation) -> None:
        self.has_seen_work = True
        if operation.kind == "call":
            self.calls[lane.actor].append(operation)

    def pass_time(self) -> None:
        if self._options.on_freeze:
            return self._loop.finish(self._options.on_freeze())  # type: ignore[no-any-return]
        for service in self.services:
            service.advance(FREEZE)

    def longest_silence(self) -> float:
        """A time.sleep that will end in time is not silence."""
        activity, limit = self.shared.activity, self.habits.limit
        timers = activity.timers(actor.thread_id for actor in self.actors if actor.running)
        sleeps = any(t.kind is Wait.SLEEP and t.due < activity.now() + limit for t in timers)
        return limit if sleeps else self.habits.timeout

    def collect(self, run: Run) -> None:
        for index, actor in enumerate(self.actors):
            fault = run.fault.kind if run.fault and run.fault.actor == index else ""
            if actor.error is not None and not (fault and FAULTS[fault].excuses):
                run.errors[actor.name] = actor.error
            result = actor.result if actor.error is None else actor.error
            run.results.append(None if fault == "crash" else result)

    def describe_stuck(self, reason: str, doing: Callable[[int], str]) -> str:
        lines = [reason]
        for index, actor in [pair for pair in enumerate(self.actors) if pair[1].running][:8]:
            frames = [(frame, frame.f_lineno) for frame in reversed(actor.frames())]
            stack = own_frames(traceback.StackSummary.extract(iter(frames)))
            lines += [f"Actor {actor.name} {doing(index)}:", stack]
        return "\n".join(lines)

    def judge(self, run: Run, check: Callable[[Run], Any] | None) -> Failure | None:
        run.errors |= self._late_errors
        return failure_of(run, lambda: self._loop.finish(check(run)) if check else None)

    def _catch_up(self) -> dict[str, BaseException]:
        limit = self.habits.limit
        return {name: error for s in self.services for name, error in s.catch_up(limit).items()}

    def _meet(self, operation: Operation) -> None:
        """Apply what the user or a schedule has said of it."""
        if (signature := operation.signature) in self._met:
            return
        self._met.add(signature)
        text = " ".join(operation.text.split()).lower()
        is_background, is_poll = (
            any(" ".join(part.split()).lower() in text for part in parts)
            for parts in (self._options.background, self._options.polls)
        )
        if is_background or {signature, operation.digest} & self.stored_background:
            self.background.take_on_trust(signature)
        if is_background:
            self.background.named.add(signature)
            self.habits.remark(Note.NAMED, operation.text)
        if is_poll:
            self.polls.known.add(signature)
            self.polls.certain.add(signature)

    def _stop_actors(self) -> None:
        """An exception from outside can land anywhere, so errors from the services come first."""

        def have_stopped() -> bool:
            if running := any(actor.running for actor in self.actors):
                for service in self.services:
                    service.hang_up()
            return not running

        for stop in Actor.interrupt, Actor.replace_thread:
            if not self.traffic.wait(have_stopped, SECONDS_TO_STOP):
                for actor in self.actors:
                    if actor.running:
                        stop(actor)
