"""Redis as a service of the engine: what waits for its turn, and whom a step has woken."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from math import inf

from pytest_publishrace.clock import monotonic
from pytest_publishrace.engine.activity import HORIZON
from pytest_publishrace.engine.footprint import EVERYTHING, NOTHING, Footprint
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.service import Changes, Holder, Offer, Operation, Outcome, Service
from pytest_publishrace.engine.verdict import Note
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.redis.commands import Command
from pytest_publishrace.redis.footprints import Footprints
from pytest_publishrace.redis.link import Link
from pytest_publishrace.redis.operations import Delivery, Sent, told
from pytest_publishrace.redis.proxy import Proxy


class Redis(Service):
    def __init__(self, proxy: Proxy) -> None:
        self.proxy, self._keyspace = proxy, proxy.keyspace
        self.servers = (self._keyspace.address.endpoint,)
        self.direct_uses = 0
        self._join(Habits(5))

    def _join(self, habits: Habits) -> None:
        self._habits, self.footprints = habits, Footprints(habits)
        self._workers: set[int] = set()
        """The signatures of commands that wait while no actor has work."""
        self._meet_workers()

    def _meet_workers(self) -> None:
        with self.proxy.lock:
            self._workers.update(link.queue[0].signature for link in self.proxy.waiters)

    # Between runs

    @contextmanager
    def saved(self) -> Iterator[Callable[[], None]]:
        with self.proxy.lock:
            saved = self._saved = self._keyspace.save()

        def restore() -> None:
            with self.proxy.lock:
                self._keyspace.restore(saved)

        yield restore

    @contextmanager
    def racing(self, habits: Habits) -> Iterator[None]:
        self._join(habits)
        self.proxy.passed_a_chore, self.proxy.failure = False, ""
        yield

    def changes(self) -> Changes:
        with self.proxy.lock:
            changes = self._keyspace.changes(self._saved)
        return {"Redis": changes} if changes.added or changes.removed else {}

    def advance(self, delta: timedelta) -> None:
        with self.proxy.lock:
            self._keyspace.advance(delta)

    # While operations are held

    @contextmanager
    def held(self, offer: Offer, wake: Callable[[], None]) -> Iterator[None]:
        self._operations: dict[Command, Sent] = {}
        self._waiting: list[Sent] = []
        """Those that a lane may be blocked in."""
        self._set_going: list[Delivery] = []
        self._has_begun = False
        with self.proxy.borrowed(lambda link, command: offer(self.operation(link, command))):
            yield

    def fileno(self) -> int:
        return self.proxy.fileno()

    def poll(self) -> bool:
        heard = self.proxy.poll(0)
        self._raise_failure()
        return heard

    def clients(self) -> Iterable[int]:
        return [link.port for link in list(self.proxy.links)]

    def before_step(self) -> None:
        if not self._has_begun:
            self._meet_workers()
        self._has_begun, self._direct_uses = True, self.direct_uses
        self.proxy.batch += 1

    def after_step(self, alone: bool) -> tuple[Footprint, list[tuple[Operation, Outcome]]]:
        self._raise_failure()
        if self.direct_uses > self._direct_uses:
            self._habits.acts_unseen = True
            self._habits.stop_pruning("an actor uses race_redis itself")
        if self.proxy.passed_a_chore:
            self._habits.remark(Note.BACKGROUND)
        moved: list[tuple[Operation, Outcome]] = [
            (delivery, Outcome(EVERYTHING, delivery)) for delivery in self._set_going
        ]
        self._set_going = []
        for sent in [sent for sent in self._waiting if _can_go_on(sent)]:
            self._waiting.remove(sent)
            rest: Operation = sent
            if sent.command.is_answered or sent.link.closed:
                rest = Delivery(self, sent.link, told(sent.command), sent)
            moved.append((sent, Outcome(EVERYTHING, rest)))
        return NOTHING, moved

    def has_woken(self) -> bool:
        return any(map(_can_go_on, self._waiting))

    def time_out(self) -> float:
        """No timer of the application's is awaited beyond the horizon, so no timeout need be."""
        due = {
            link: (link.waits_since or 0) + min(timeout, HORIZON)
            for link in self._actors_waits()
            if (timeout := link.queue[0].timeout or inf) < inf
        }
        first = min(due, key=due.__getitem__, default=None)
        if first and due[first] <= monotonic():
            sent = self._operations.get(first.queue[0])
            first.time_out()
            if sent not in self._waiting:
                self.proxy.pump(first)
        return due[first] if first else inf

    def abandon(self, lanes: Collection[int]) -> None:
        for sent in self._waiting:
            if sent.lane in lanes and sent.link.waits_since:
                with self.proxy.lock:
                    sent.link.close()

    def hang_up(self) -> None:
        for sent in list(self._operations.values()):
            if not sent.command.is_answered and sent.signature not in self._workers:
                sent.refuse()
        for link in list(self.proxy.links):
            link.deliver()

    # For the operations

    def operation(self, link: Link, command: Command) -> Sent:
        sent = self._operations[command] = Sent(self, link, command)
        return sent

    def hold_news(self) -> None:
        """A command serves waiters and subscribers as it runs. They hear of it in later steps."""
        for link, what in self.proxy.news():
            link.holds_a_reply = True
            if isinstance(what, list):
                self._habits.stop_pruning("a subscriber gets a message")
            elif self._operations.get(what) in self._waiting:
                continue
            self._set_going.append(Delivery(self, link, told(what, "a worker ")))

    def wait(self, sent: Sent) -> bool:
        """It has found nothing. Say whether an actor may be waiting for it."""
        if sent.signature in self._workers:
            return False
        if sent.command.timeout != inf:
            self._habits.remark(Note.NOT_FIRED, f"the timeout of {sent.command.name.decode()}")
        self._waiting.append(sent)
        return True

    def queue_up(self, sent: Sent) -> Outcome:
        """A connection's commands run in the order in which they were sent."""
        self._habits.stop_pruning("requests share a connection to Redis")
        self._waiting.append(sent)
        first = self._operations.get(sent.link.queue[0])
        return Outcome(EVERYTHING, holders=(Holder(first.lane if first else None),))

    def _actors_waits(self) -> list[Link]:
        return [x for x in self.proxy.waiters if x.queue[0].signature not in self._workers]

    def _raise_failure(self) -> None:
        if failure := self.proxy.failure:
            self.proxy.failure = ""
            raise PublishraceError(failure)


def _can_go_on(sent: Sent) -> bool:
    link, command = sent.link, sent.command
    is_first = bool(link.queue) and link.queue[0] is command
    return link.closed or command.is_answered or (is_first and not command.is_released)
