"""Lease one inbox of a fixed pool, where aliases are not to be had."""

from collections.abc import Mapping

from pytest_publishrace import clock
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import credentials
from pytest_publishrace.mail.claims import Claim, Claims
from pytest_publishrace.mail.filter import Cause
from pytest_publishrace.mail.lease import WINDOW, Lease, checked_address, window_length
from pytest_publishrace.mail.source import Duration, Source, duration

# A release wakes a waiter at once, but nobody announces an expiry.
_EXPIRY_POLL = 1.0


class NoFreeInbox(PublishraceError):
    cause = Cause.NO_LEASE


class Pool:
    """`inboxes` maps each address to the source that reads it."""

    def __init__(self, inboxes: Mapping[str, Source], dsn: str | None = None) -> None:
        if not inboxes:
            raise PublishraceError("a pool needs at least one inbox")
        if not (dsn := dsn or credentials.secret(credentials.POOL_DSN)):
            raise PublishraceError(f"a pool needs a Postgres database: set {credentials.POOL_DSN}")
        self._inboxes = {checked_address(name).lower(): source for name, source in inboxes.items()}
        self._claims = Claims(dsn, list(self._inboxes))

    def lease(self, window: Duration = WINDOW, wait: Duration = 0) -> Lease:
        """Claim a free inbox, waiting that long for one. The mail must carry the lease's label."""
        length, patience = window_length(window), duration("wait", wait).total_seconds()
        deadline = clock.monotonic() + patience
        while True:
            left = deadline - clock.monotonic()
            claim = self._claims.claim(length, min(left, _EXPIRY_POLL))
            if claim and (lease := self._open(claim, window)):
                return lease
            if left <= 0:
                raise NoFreeInbox(
                    f"no lease: all {len(self._inboxes)} inboxes of the pool are held by other "
                    f"runs (waited {patience:g} s)"
                )

    def _open(self, claim: Claim, window: Duration) -> Lease | None:
        source = self._inboxes[claim.address]
        others = [each for each in dict.fromkeys(self._inboxes.values()) if each is not source]
        try:
            lease = Lease(source, claim.address, window, claim=claim, neighbours=others)
            # Logging in took time, and the claim must not end before the window does.
            if claim.renew(lease.end - lease.start):
                return lease
        except BaseException:
            claim.release()
            raise
        lease.release()
        return None
