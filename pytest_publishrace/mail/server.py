"""A real SMTP server for tests, which can delay, duplicate, reorder and misroute mail."""

import itertools
import math
import ssl
import threading
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from pytest_publishrace import clock
from pytest_publishrace.engine.calls import Calls
from pytest_publishrace.engine.services import Services
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import smtp
from pytest_publishrace.mail.lease import (
    REST,
    Lease,
    NoFreeInbox,
    Resting,
    checked_address,
    lease_alias,
)
from pytest_publishrace.mail.message import Mail
from pytest_publishrace.mail.source import NEARBY, Duration, Source, Watch, duration

_OVERTAKING_TIME = timedelta(minutes=1)
_RECEIPT = attrgetter("received_at")


@dataclass
class _State:
    mails: list[Mail] = field(default_factory=list)
    """In order of receipt. Those dated in the future are on their way."""
    orders: dict[str, tuple[Any, float]] = field(default_factory=dict)
    """Each kind of mischief, with its setting and the number of messages still to get it."""
    held: tuple[Mail, ...] = ()
    """Those of `mails` that wait to be overtaken."""
    ahead: timedelta = timedelta()
    holders: dict[str, Lease] = field(default_factory=dict)
    """The latest lease without a label on each address."""

    def copy(self) -> "_State":
        return replace(
            self, mails=list(self.mails), orders=dict(self.orders), holders=dict(self.holders)
        )


class MailServer(Source):
    """Accepts any sender, recipient and login. With `tls`, it offers STARTTLS."""

    host = smtp.HOST
    default_timeout = 5.0

    def __init__(self, services: Services | None = None, tls: ssl.SSLContext | None = None) -> None:
        self._state = _State()
        self._epoch = clock.now() - timedelta(seconds=clock.monotonic())
        self._changed = threading.Condition()
        self._ids = itertools.count()
        self._services = Services() if services is None else services
        self._calls = Calls("mail", self)
        self._listener = smtp.Listener(self._accept, tls)
        self.port = self._listener.port
        self.name = self.url = f"smtp://{self.host}:{self.port}"
        self._services.append(self._calls)

    def lease(
        self, window: Duration = 3600, *, address: str | None = None, label: bool = True
    ) -> Lease:
        """A fresh alias, or else that address. With no label, it has one holder at a time."""
        if address is None:
            if not label:
                raise PublishraceError("a lease without a label needs an address")
            return lease_alias(self, "inbox@example.test", window)
        if label:
            return Lease(self, address, window)
        with self._changed:
            key, holders = checked_address(address).lower(), self._state.holders
            if last := holders.get(key):
                if last.remaining > 0:
                    raise NoFreeInbox(f"no lease: {address} is held by {last!r}")
                if not last.settled and last.remaining + REST > 0:
                    raise Resting(address, timedelta(seconds=last.remaining + REST))
            holders[key] = Lease(self, address, window, label=False)
            return holders[key]

    @property
    def messages(self) -> list[Mail]:
        """All mail that has arrived, whoever it is for, oldest first."""
        with self._changed:
            return self._state.mails[: self._count_arrived()]

    def delay(self, by: Duration, count: int | None = 1) -> None:
        """Accept the next `count` messages (None: all) at once, and deliver them later."""
        self._order("delay", duration("delay", by), count)

    def duplicate(self, copies: int = 2, count: int | None = 1) -> None:
        """Deliver each of the next messages that many times in all."""
        if not isinstance(copies, int) or not 1 <= copies <= 1000:
            raise PublishraceError(f"copies must be from 1 to 1000: {copies!r}")
        self._order("duplicate", copies, count)

    def reorder(self, count: int = 1) -> None:
        """Hold the next messages until one more overtakes them, or for a minute if none does."""
        self._order("reorder", True, count)

    def misroute(self, to: str = "elsewhere@example.test", count: int | None = 1) -> None:
        """Deliver the next messages to that address instead of their own."""
        self._order("misroute", checked_address(to), count)

    def advance(self, by: Duration) -> None:
        """Move the clock of this server and its leases. Delayed mail arrives as it falls due."""
        with self._changed:
            self._state.ahead += duration("advance", by)
            self._changed.notify_all()

    def now(self) -> datetime:
        return self._epoch + timedelta(seconds=clock.monotonic()) + self._state.ahead

    def watch(self, deadline: float) -> Watch:
        return _Watch(self)

    def nearby(self, deadline: float) -> list[Mail]:
        with self._changed:
            return self._state.mails[max(self._count_arrived() - NEARBY, 0) :]

    def save(self) -> _State:
        with self._changed:
            return self._state.copy()

    def restore(self, saved: _State) -> None:
        with self._changed:
            self._state = saved.copy()

    def close(self) -> None:
        self._listener.close()
        if self._calls in self._services:
            self._services.remove(self._calls)

    def _count_arrived(self) -> int:
        return bisect_right(self._state.mails, self.now(), key=_RECEIPT)

    def _order(self, kind: str, setting: object, count: int | None) -> None:
        if count is not None and (not isinstance(count, int) or count < 0):
            raise PublishraceError(f"count must be a number of messages, or None: {count!r}")
        with self._changed:
            self._state.orders[kind] = setting, math.inf if count is None else count

    def _take(self, kind: str, default: Any = None) -> Any:
        setting, left = self._state.orders.get(kind, (None, 0))
        if not left:
            return default
        self._state.orders[kind] = setting, left - 1
        return setting

    def _accept(self, raw: bytes, recipients: tuple[str, ...], peer_port: int) -> None:
        mail = Mail(raw, self.now(), self.now(), self.name, "", recipients, self.now())
        with self._calls.step("send", repr(mail.masked_subject[:80]), peer_port), self._changed:
            self._deliver(mail)
            self._changed.notify_all()

    def _deliver(self, mail: Mail) -> None:
        state, now = self._state, self.now()
        if wrong := self._take("misroute"):
            trace = f"X-Misrouted-From: {', '.join(mail.envelope)}\r\n".encode(errors="replace")
            mail = replace(mail, raw=trace + mail.raw, envelope=(wrong,))
        held = self._take("reorder")
        due = now + self._take("delay", timedelta()) + (_OVERTAKING_TIME if held else timedelta())
        copies = [mail] * self._take("duplicate", 1)
        if not held:
            copies += (overtaken := [each for each in state.held if each.received_at > now])
            for each in overtaken:
                state.mails.remove(each)
            state.held = ()
        for copy in copies:
            delivered = replace(copy, id=str(next(self._ids)), received_at=due, seen_at=due)
            insort(state.mails, delivered, key=_RECEIPT)
            if held:
                state.held += (delivered,)


class _Watch(Watch):
    """Keeps no mail of its own, so it follows the server through a race's restores."""

    def __init__(self, server: MailServer) -> None:
        self._server = server
        self._start = server.now()
        self._last_look = threading.local()

    def arrived(self, deadline: float) -> list[Mail]:
        with self._server._changed:
            count = self._server._count_arrived()
            self._last_look.view = count, self._server._state.ahead
            return self._since_start(count)

    def delete(self, mails: list[Mail], deadline: float) -> None:
        with self._server._changed:
            state = self._server._state
            state.mails = [mail for mail in state.mails if mail not in mails]

    def final(self) -> list[Mail]:
        with self._server._changed:
            return self._since_start(None)

    def wait(self, seconds: float) -> None:
        server = self._server
        with server._changed:
            count = server._count_arrived()
            if self._last_look.view == (count, server._state.ahead):
                for mail in server._state.mails[count : count + 1]:
                    seconds = min(seconds, (mail.received_at - server.now()).total_seconds())
                server._changed.wait(seconds)

    def _since_start(self, stop: int | None) -> list[Mail]:
        mails = self._server._state.mails
        return mails[bisect_left(mails, self._start, key=_RECEIPT) : stop]
