"""A lease: one address, one label and one window, and the questions it can answer."""

import logging
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Protocol, Self

from pytest_publishrace import clock
from pytest_publishrace.errors import MailNotFound, PublishraceError
from pytest_publishrace.mail import filter, miss
from pytest_publishrace.mail.filter import Cause, Terms, stamp
from pytest_publishrace.mail.message import Mail
from pytest_publishrace.mail.source import OPENING_TIME, Duration, Source, duration

log = logging.getLogger("publishrace.mail")

WINDOW = 300.0
_EXPLAINING_TIME = 5.0
_ATOM = r"[\w!#$%&'*+/=?^`{|}~.-]+"


class Claim(Protocol):
    """The hold on an inbox that other runs could take."""

    @property
    def lease_id(self) -> str: ...

    def held(self) -> bool: ...

    def release(self) -> None: ...


class Lease:
    def __init__(
        self,
        source: Source,
        inbox: str,
        window: Duration,
        *,
        separator: str | None = None,
        claim: Claim | None = None,
        neighbours: Sequence[Source] = (),
    ) -> None:
        length = window_length(window)
        self.id = claim.lease_id if claim else new_id()
        self.label = filter.LABEL_PREFIX + self.id
        self.inbox_id = self.address = checked_address(inbox)
        if separator is not None:
            if not re.fullmatch(r"[+=_.%#-]+", separator):
                raise PublishraceError(
                    f"the separator must be made of + - _ . = % #: {separator!r}"
                )
            self.address = checked_address(self.address.replace("@", f"{separator}{self.label}@"))
        self._source, self._claim, self._neighbours = source, claim, neighbours
        self._watch = source.watch(clock.monotonic() + min(length.total_seconds(), OPENING_TIME))
        self.start = source.now()
        self.end = self.start + length
        self._lost: Cause | None = None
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

    def wait_for(self, subject: str | None = None, timeout: Duration | None = None) -> Mail:
        """Return the first of this lease's mail whose subject contains the text."""
        __tracebackhide__ = True
        seconds = self._source.default_timeout
        if timeout is not None:
            seconds = duration("timeout", timeout).total_seconds()
        cut_short = self.remaining < (0 if timeout is None else seconds)
        found, seen = self._collect(subject, seconds, enough=1)
        if not found:
            raise self._miss(subject, seen, cut_short)
        return self._accept(found[0])

    def received(self, subject: str | None = None) -> list[Mail]:
        """This lease's mail so far, oldest first."""
        return [self._accept(mail) for mail in self._collect(subject, 0, enough=0)[0]]

    def assert_no_mail(self, subject: str | None = None, within: Duration | None = None) -> None:
        __tracebackhide__ = True
        if self.remaining < 0 and not self._lost:  # nothing sent now could fail the check
            raise self._miss(subject, [], True)
        self._count(subject, within, expected=0)

    def assert_exactly_one(
        self, subject: str | None = None, within: Duration | None = None
    ) -> Mail:
        __tracebackhide__ = True
        return self._accept(self._count(subject, within, expected=1)[0])

    def release(self) -> None:
        if self._lost is not Cause.NO_LEASE:
            self._lost = Cause.NO_LEASE
            self.end = min(self.end, self._source.now())
            if self._claim:
                self._claim.release()
            self._log("released", end=stamp(self.end))

    def _count(self, subject: str | None, within: Duration | None, expected: int) -> list[Mail]:
        __tracebackhide__ = True
        expired = self.remaining < 0
        seen = self._watch.final() if within is None else None
        if seen is None:
            seconds = duration("within", self.end - self.start if within is None else within)
            found, seen = self._collect(subject, seconds.total_seconds(), enough=expected + 1)
        else:
            found = self._own(seen, subject)
            self._require_held(subject)
        if len(found) < expected:
            raise self._miss(subject, seen, expired)
        if len(found) > expected:
            wanted = "exactly one mail" if expected else "no mail"
            lines = "".join(f"\n  {filter.describe(mail)}" for mail in found[:10])
            raise AssertionError(f"Expected {wanted} for {self.address}, got {len(found)}:{lines}")
        return found

    def _collect(
        self, subject: str | None, seconds: float, enough: int
    ) -> tuple[list[Mail], list[Mail]]:
        """Wait for that many matches. Returns the matches, and all that arrived."""
        __tracebackhide__ = True
        deadline = clock.monotonic() + min(seconds, self.remaining)
        while True:
            # Read the clock first, so that the last look covers the whole wait.
            left = min(deadline - clock.monotonic(), self.remaining)
            seen = self._watch.arrived(deadline if left > 0 else clock.monotonic())
            seen = self._read(self._source, seen, deadline)
            found = self._own(seen, subject)
            if len(found) >= enough or left <= 0:
                self._require_held(subject)
                return found, seen
            self._watch.wait(max(min(deadline - clock.monotonic(), self.remaining), 0))

    def _read(self, source: Source, mails: list[Mail], deadline: float) -> list[Mail]:
        terms = self._terms(None)
        return [source.complete(m, deadline) if filter.needs_body(m, terms) else m for m in mails]

    def _own(self, mails: list[Mail], subject: str | None) -> list[Mail]:
        terms = self._terms(subject)
        return [mail for mail in mails if not filter.faults(mail, terms)]

    def _terms(self, subject: str | None) -> Terms:
        if not isinstance(subject, str | None):
            raise PublishraceError(f"subject must be text that the subject contains: {subject!r}")
        name, skew = self._source.name, self._source.clock_skew
        return Terms(
            self.label,
            self.address,
            name,
            self.start,
            self.end,
            skew,
            subject,
            self._source.resolution,
        )

    def _require_held(self, subject: str | None) -> None:
        __tracebackhide__ = True
        # A claim outlasts its window, so one that is gone before the window closed was taken.
        if self._claim and not self._lost and not self._claim.held() and self.remaining > 0:
            self._lost, self.end = Cause.EXPIRED, self._source.now()
        if self._lost:
            raise self._report(self._lost, self._terms(subject), [], 0, self._lost is Cause.EXPIRED)

    def _accept(self, mail: Mail) -> Mail:
        self._log(
            "matched",
            received_at=mail.received_at.isoformat(),
            subject=filter.logged_subject(mail),
            mail_id=mail.id,
        )
        return mail

    def _miss(self, subject: str | None, seen: list[Mail], expired: bool) -> MailNotFound:
        terms = replace(self._terms(subject), end=min(self.end, self._source.now()))
        nearby: list[Mail] = []
        deadline = clock.monotonic() + _EXPLAINING_TIME
        for source in (self._source, *self._neighbours):
            if (now := clock.monotonic()) < deadline:
                with suppress(PublishraceError):  # the miss stands without these
                    nearby += self._read(source, source.nearby(now), now)
        near = filter.near_misses(seen, terms, nearby)
        unrelated = len(set(seen) - {each.mail for each in near})
        return self._report(miss.cause_of(near, expired), terms, near, unrelated, expired)

    def _report(
        self, cause: Cause, terms: Terms, near: list[filter.NearMiss], unrelated: int, expired: bool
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
    """Lease a label in an inbox that others use too. The subject or a header must carry it."""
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
