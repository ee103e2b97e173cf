"""Makes an actor die or freeze."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.scheduler.lanes import Lane, Stuck

DEAD = "publishrace: this actor has crashed, so its statements no longer reach Postgres"
MOST_REFUSALS = 20
DESCRIPTIONS = {
    "crash": "dies here",
    "freeze": "freezes here, and time passes",
    "lost_commit": "the commit succeeds, but its reply is lost",
    "lost_reply": "the call succeeds, but its reply is lost",
}


class Faults:
    def __init__(self, traffic: Traffic, lanes: list[Lane], limit: float) -> None:
        self._traffic, self._lanes, self._limit = traffic, lanes, limit
        self._refusals = 0

    def crash(self, victim: Lane) -> None:
        """To the database it is as if the process had gone. Its sockets stay, and so its pool."""
        lanes = [lane for lane in self._lanes if lane.actor is victim.actor]
        for lane in lanes:
            lane.crashed = True
        for link, use in list(self._traffic.uses.items()):
            if use.owner in [lane.index for lane in lanes] and not link.busy and not link.closed:
                used_since = link.in_transaction and not use.worked
                if not used_since:
                    self._end_session(link)
        self.refuse(victim)

    def refuse(self, lane: Lane) -> None:
        """A dead actor's handlers still run, but nothing that they send may count."""
        link = lane.link or (lane.ticket.link if lane.ticket else None)
        if link:
            self._end_session(link)
            link.refuse(DEAD)
            link.let_go()
        elif lane.ticket and lane.ticket.call:
            lane.ticket.call.dropped = True
            lane.ticket.call.let_go()
            for call in lane.calls:
                call.awaits_follow_up = bool  # that was it
        lane.ticket = lane.link = lane.silence = None
        self._refusals += 1
        if self._refusals == MOST_REFUSALS:
            lane.actor.interrupt()
        elif self._refusals > 10 * MOST_REFUSALS:
            raise Stuck(f"{lane.actor.name} was made to crash, but its service keeps retrying.")

    def freeze(self, lane: Lane, pass_time: Callable[[], object]) -> None:
        """`pass_time` may use the application, so the proxy must be served while it runs."""
        lane.frozen, traffic, done = True, self._traffic, Future[object]()

        def run() -> None:
            try:
                done.set_result(pass_time())
            except BaseException as error:
                done.set_exception(error)
            traffic.proxy.wake()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        while not done.done():
            if not traffic.wait(lambda: done.done() or traffic.arrivals, self._limit):
                raise Stuck(f"on_freeze had not returned after {self._limit:g} s.")
            for ticket in traffic.take_arrivals():
                traffic.let_pass(ticket)
        thread.join()
        done.result()

    def _end_session(self, link: Link) -> None:
        use = self._traffic.uses[link]
        link.roll_back(chain=False)
        if use.locks.advisory:
            link.inject(b"SELECT pg_advisory_unlock_all()")
        link.pump()
        self._traffic.wait(lambda: not link.busy, self._limit)
        use.forget()
