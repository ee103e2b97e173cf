"""A lease: one address, one label and one window, and the questions it can answer."""

import logging
import re
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Protocol, Self

from pytest_publishrace import clock
from pytest_publishrace.errors import MailNotFound, PublishraceError
from pytest_publishrace.mail import filter, miss
from pytest_publishrace.mail.filter import Cause, Terms, Wanted, span
from pytest_publishrace.mail.message import Mail
from pytest_publishrace.mail.miss import stamp
from pytest_publishrace.mail.source import OPENING_TIME, Duration, Source, duration

log = logging.getLogger("publishrace.mail")

WINDOW = 300.0
REST = 3600.0
_GRACE = 5.0
"""Seconds to explain a miss or to delete mail, also after the window."""
_ATOM = r"[\w!#$%&'*+/=?^`{|}~.-]+"


class NoFreeInbox(PublishraceError):
    cause = Cause.NO_LEASE


class Resting(NoFreeInbox):
    cause = Cause.RESTING

    def __init__(self, inbox: str, wakes: timedelta) -> None:
        super().__init__(
            f"cannot tell this run's mail from an earlier run's: {inbox} rests for {span(wakes)} "
            "more, after a lease that ended without its mail or with too many"
        )


class Claim(Protocol):
    """The hold on an inbox that other runs could take."""

    @property
    def lease_id(self) -> str: ...

    @property
    def taken(self) -> frozenset[str]:
        """The Message-IDs of earlier holders' mail."""

    def held(self) -> bool: ...

    def release(self, settled: bool, taken: Collection[str]) -> None: ...


class Lease:
    def __init__(
        self,
        source: Source,
        inbox: str,
        window: Duration,
        *,
        separator: str | None = None,
        label: bool = True,
        claim: Claim | None = None,
        neighbours: Sequence[Source] = (),
    ) -> None:
        length = window_length(window)
        self.id = claim.lease_id if claim else new_id()
        self.label = filter.LABEL_PREFIX + self.id if label else ""
        self.inbox_id = self.address = checked_address(inbox)
        if separator is not None:
            if not re.fullmatch(filter.SEPARATOR, separator):
                raise PublishraceError(
                    f"the separator must be made of + - _ . = % #: {separator!r}"
                )
            self.address = checked_address(self.address.replace("@", f"{separator}{self.label}@"))
        self._source, self._claim, self._neighbours = source, claim, neighbours
        self._watch = source.watch(clock.monotonic() + min(length.total_seconds(), OPENING_TIME))
        self.start = source.now()
        self.end = self.start + length
        self._lost: Cause | None = None
        self._answered: dict[Wanted, bool] = {}
        self._surplus = False
        self._last_match: Mail | None = None
        self._taken: set[str] = set()
        times = {"start": stamp(self.start), "end": stamp(self.end)}
        self._log("leased", address=self.address, label=self.label, **times)

    def __repr__(self) -> str:
        return f"<Lease {self.id} of {self.address} until {stamp(self.end)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def remaining(self) -> float:
        """Seconds until the window closes."""
        return (self.end - self._source.now()).total_seconds()

    @property
    def settled(self) -> bool:
        """All that was asked for came, and no more. Otherwise mail may still be on its way."""
        return bool(self._answered) and all(self._answered.values()) and not self._surplus

    def wait_for(
        self,
        subject: str | None = None,
        timeout: Duration | None = None,
        *,
        sender: str | None = None,
        body: str | None = None,
    ) -> Mail:
        """Return the first of this lease's mail that has all that is asked for."""
        __tracebackhide__ = True
        wanted, seconds = self._expect(Wanted(subject, sender, body)), self._source.default_timeout
        if timeout is not None:
            seconds = duration("timeout", timeout).total_seconds()
        cut_short = self.remaining < (0 if timeout is None else seconds)
        found, seen = self._collect(wanted, seconds, enough=1)
        if not found:
            raise self._miss(wanted, seen, cut_short)
        return self._accept(found[0])

    def received(
        self, subject: str | None = None, *, sender: str | None = None, body: str | None = None
    ) -> list[Mail]:
        """This lease's mail so far, oldest first."""
        found, _ = self._collect(self._expect(Wanted(subject, sender, body)), 0, enough=0)
        return [self._accept(mail) for mail in found]

    def assert_no_mail(
        self,
        subject: str | None = None,
        within: Duration | None = None,
        *,
        sender: str | None = None,
        body: str | None = None,
    ) -> None:
        __tracebackhide__ = True
        wanted = Wanted(subject, sender, body)
        if self.remaining < 0 and not self._lost:  # nothing sent now could fail the check
            raise self._miss(wanted, [], True)
        self._count(wanted, within, expected=0)

    def assert_exactly_one(
        self,
        subject: str | None = None,
        within: Duration | None = None,
        *,
        sender: str | None = None,
        body: str | None = None,
    ) -> Mail:
        __tracebackhide__ = True
        wanted = self._expect(Wanted(subject, sender, body))
        return self._accept(self._count(wanted, within, expected=1)[0])

    def delete(
        self, subject: str | None = None, *, sender: str | None = None, body: str | None = None
    ) -> int:
        """Delete what `received` would give, for good, and return how many that were."""
        __tracebackhide__ = True
        wanted = self._expect(Wanted(subject, sender, body))
        if found := self._collect(wanted, 0, enough=0)[0]:
            self._watch.delete(found, clock.monotonic() + _GRACE)
            self._log("deleted", mail_ids=[mail.id for mail in found])
        return len(found)

    def release(self) -> None:
        if self._lost is not Cause.NO_LEASE:
            self._lost = Cause.NO_LEASE
            self.end = min(self.end, self._source.now())
            if self._claim:
                self._claim.release(self.settled, self._taken - {""})
            self._log("released", end=stamp(self.end))

    def _expect(self, wanted: Wanted) -> Wanted:
        if not self.label and not (wanted.subject or "").strip():
            raise PublishraceError(
                "a lease without a label knows its mail by the subject: give one"
            )
        self._answered.setdefault(wanted, False)
        return wanted

    def _count(self, wanted: Wanted, within: Duration | None, expected: int) -> list[Mail]:
        __tracebackhide__ = True
        expired = self.remaining < 0
        seen = self._watch.final() if within is None else None
        if seen is None:
            seconds = duration("within", self.end - self.start if within is None else within)
            found, seen = self._collect(wanted, seconds.total_seconds(), enough=expected + 1)
        else:
            found = self._own(seen, wanted)
            self._require_held(wanted)
        if len(found) < expected:
            raise self._miss(wanted, seen, expired)
        if len(found) > expected:
            self._surplus = True  # more retries may be on their way
            raise miss.too_many(found, expected, self.address)
        return found

    def _collect(
        self, wanted: Wanted, seconds: float, enough: int
    ) -> tuple[list[Mail], list[Mail]]:
        """Wait for that many matches. Returns the matches, and all that arrived."""
        __tracebackhide__ = True
        deadline = clock.monotonic() + min(seconds, self.remaining)
        while True:
            # Read the clock first, so that the last look covers the whole wait.
            left = min(deadline - clock.monotonic(), self.remaining)
            seen = self._watch.arrived(deadline if left > 0 else clock.monotonic())
            seen = self._with_bodies(self._source, seen, deadline)
            found = self._own(seen, wanted)
            if len(found) >= enough or left <= 0:
                self._require_held(wanted)
                return found, seen
            self._watch.wait(max(min(deadline - clock.monotonic(), self.remaining), 0))

    def _with_bodies(self, source: Source, mails: list[Mail], deadline: float) -> list[Mail]:
        terms = self._terms(Wanted())
        return [source.complete(m, deadline) if filter.needs_body(m, terms) else m for m in mails]

    def _own(self, mails: list[Mail], wanted: Wanted) -> list[Mail]:
        terms = self._terms(wanted)
        found = [mail for mail in mails if not filter.faults(mail, terms)]
        if found:
            self._answered[wanted] = True
            self._taken |= {mail.header("message-id") for mail in found}
        return found

    def _terms(self, wanted: Wanted) -> Terms:
        source, taken = self._source, self._claim.taken if self._claim else frozenset()
        times = self.start, self.end, source.clock_skew, source.resolution
        return Terms(self.label, self.address, source.name, *times, wanted, taken)

    def _require_held(self, wanted: Wanted) -> None:
        __tracebackhide__ = True
        # A claim outlasts its window, so one that is gone before the window closed was taken.
        if self._claim and not self._lost and not self._claim.held() and self.remaining > 0:
            self._lost, self.end = Cause.EXPIRED, self._source.now()
        if self._lost:
            raise self._report(self._lost, self._terms(wanted), [], 0, self._lost is Cause.EXPIRED)

    def _accept(self, mail: Mail) -> Mail:
        if mail is not self._last_match:
            self._last_match, received = mail, mail.received_at.isoformat()
            self._log("matched", received_at=received, subject=mail.masked_subject, mail_id=mail.id)
        return mail

    def _miss(self, wanted: Wanted, seen: list[Mail], expired: bool) -> MailNotFound:
        terms = replace(self._terms(wanted), end=min(self.end, self._source.now()))
        nearby: list[Mail] = []
        deadline = clock.monotonic() + _GRACE
        for source in (self._source, *self._neighbours):
            if (now := clock.monotonic()) < deadline:
                with suppress(PublishraceError):  # the miss stands without these
                    nearby += self._with_bodies(source, source.nearby(now), now)
        near = miss.near_misses(seen, terms, nearby)
        unrelated = len(set(seen) - {each.mail for each in near})
        return self._report(miss.cause_of(near, expired), terms, near, unrelated, expired)

    def _report(
        self, cause: Cause, terms: Terms, near: list[miss.NearMiss], unrelated: int, expired: bool
    ) -> MailNotFound:
        error = miss.not_found(cause, terms, near, unrelated, expired)
        listed = [str(each) for each in error.near_misses]
        self._log("missed", cause=str(cause), near_misses=listed, unrelated=unrelated)
        return error

    def _log(self, event: str, **facts: object) -> None:
        fields = {"event": event, "lease_id": self.id, "inbox_id": self.inbox_id, **facts}
        log.info("%r", fields, extra={**fields, "fields": fields})


def lease_alias(
    source: Source, inbox: str, window: Duration = WINDOW, separator: str = "+"
) -> Lease:
    """Lease a fresh alias of the inbox, such as checks+LABEL@example.test."""
    return Lease(source, inbox, window, separator=separator)


def lease_shared(source: Source, inbox: str, window: Duration = WINDOW) -> Lease:
    """Lease a label in an inbox that others use too. The mail must carry it."""
    return Lease(source, inbox, window)


def new_id() -> str:
    return secrets.token_hex(8)


def window_length(window: Duration) -> timedelta:
    if not (length := duration("window", window)):
        raise PublishraceError("window must be longer than 0 seconds")
    return length


def checked_address(address: str) -> str:
    address = address.strip()
    if not re.fullmatch(rf"{_ATOM}@[\w.-]+", address):
        raise PublishraceError(f"{address!r} is not a plain address such as checks@example.test")
    if (octets := len(address.partition("@")[0].encode())) > 64:
        raise PublishraceError(f"{address} has {octets} octets before the @, and mail allows 64")
    return address
