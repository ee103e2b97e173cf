"""Clears what a run leaves behind: transactions, advisory locks, LISTENs and hung actors."""

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.race.runtime.traffic import Traffic

UNCOMMITTED = "a connection had uncommitted changes before the race, which no other can see"
SECONDS_TO_STOP = 0.5


class Leftovers:
    """Made before the first run. What connections hold then is the application's to keep."""

    def __init__(self, traffic: Traffic, timeout: float) -> None:
        self._traffic, self._timeout = traffic, timeout
        self.may_include_advisory_locks = False
        links, monitor = list(traffic.proxy.links), traffic.monitor
        self._advisory_before = monitor.advisory_holders()
        self._listening_before = {link for link in links if link.listening}
        opened = [link for link in links if link.in_transaction]
        self.uncommitted = {link for link in opened if monitor.locks(link.pid).wrote}
        self._spared = self.uncommitted | {
            link for link in opened if link.busy or link.pid in self._advisory_before
        }
        self.end_transactions()

    @property
    def in_sessions(self) -> bool:
        return self.may_include_advisory_locks or bool(self._new_listeners())

    def end_transactions(self) -> None:
        traffic = self._traffic
        for link in list(traffic.proxy.links):
            use = traffic.uses.get(link)
            if link in self._spared and use and use.owner is not None:
                raise PublishraceError(
                    "An actor used a connection that had uncommitted changes before the race. "
                    "Commit the set-up first: other connections cannot see it, and it cannot be "
                    "put back between runs."
                )
            if link.in_transaction and link not in self._spared and not link.busy:
                link.roll_back(chain=True)
                link.pump()
            if use and use.locks.advisory:
                self.may_include_advisory_locks = True
        self._wait_for_backends()

    def clear_sessions(self) -> None:
        holders = self._traffic.monitor.advisory_holders() - self._advisory_before
        listeners = self._new_listeners()
        for link in list(self._traffic.proxy.links):
            if link.pid in holders:
                link.inject(b"SELECT pg_advisory_unlock_all()")
            if link in listeners:
                link.listening = False
                link.inject(b"UNLISTEN *")
            link.pump()
        self._wait_for_backends()
        self.may_include_advisory_locks = False

    def stop_actors(self) -> None:
        traffic = self._traffic
        running = [actor for actor in traffic.actors if actor.running]
        if not running:
            return
        self.may_include_advisory_locks = True
        for actor in running:
            actor.interrupt()
        for link in [link for link in traffic.uses if link.busy or link.withheld or link.listening]:
            self._sever(link)

        def have_stopped() -> bool:
            traffic.drop_calls()
            for link in [link for link in traffic.proxy.links if link.parked]:
                self._sever(link)
            return not any(actor.running for actor in running)

        traffic.wait(have_stopped, SECONDS_TO_STOP)
        for actor in running:
            if actor.running:
                actor.replace_thread()

    def _sever(self, link: Link) -> None:
        if link.busy and link.pid:
            link.cancel()
        link.cut()

    def _new_listeners(self) -> set[Link]:
        listeners = {link for link in list(self._traffic.proxy.links) if link.listening}
        return listeners - self._listening_before

    def _wait_for_backends(self) -> None:
        self._traffic.wait(lambda: self._traffic.proxy.busy <= self._spared, self._timeout)
