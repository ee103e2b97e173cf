"""Lease one inbox of a fixed pool, where aliases are not to be had."""

from collections.abc import Mapping

from pytest_publishrace import clock
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import credentials
from pytest_publishrace.mail.claims import Claim, Claims
from pytest_publishrace.mail.lease import (
    REST,
    WINDOW,
    Lease,
    NoFreeInbox,
    Resting,
    checked_address,
    window_length,
)
from pytest_publishrace.mail.source import Duration, Source, duration

# A release wakes a waiter at once, but nobody announces an expiry.
_EXPIRY_POLL = 1.0


class Pool:
    """`inboxes` maps each address to the source that reads it."""

    def __init__(self, inboxes: Mapping[str, Source], dsn: str | None = None) -> None:
        if not inboxes:
            raise PublishraceError("a pool needs at least one inbox")
        if not (dsn := dsn or credentials.secret(credentials.POOL_DSN)):
            raise PublishraceError(f"a pool needs a Postgres database: set {credentials.POOL_DSN}")
        self._inboxes = {checked_address(name).lower(): source for name, source in inboxes.items()}
        self._claims = Claims(dsn, list(self._inboxes))

    def lease(
        self,
        window: Duration = WINDOW,
        wait: Duration = 0,
        *,
        label: bool = True,
        rest: Duration = REST,
    ) -> Lease:
        """Claim a free inbox, waiting that long for one.

        A lease without a label gets no inbox whose last miss is more recent than `rest`.
        """
        length, patience = window_length(window), duration("wait", wait).total_seconds()
        resting = None if label else duration("rest", rest)
        deadline = clock.monotonic() + patience
        while True:
            left = deadline - clock.monotonic()
            claim = self._claims.claim(length, min(left, _EXPIRY_POLL), resting)
            if claim and (lease := self._open(claim, window)):
                return lease
            wakes = None if resting is None else self._claims.shortest_rest(resting)
            if wakes and wakes.total_seconds() > left:
                raise Resting("every inbox of the pool", wakes)
            if left <= 0:
                raise NoFreeInbox(
                    f"no lease: all {len(self._inboxes)} inboxes of the pool are held by other "
                    f"runs{'' if label else ' or resting'} (waited {patience:g} s)"
                )

    def _open(self, claim: Claim, window: Duration) -> Lease | None:
        source = self._inboxes[claim.address]
        others = [each for each in dict.fromkeys(self._inboxes.values()) if each is not source]
        try:
            lease = Lease(
                source,
                claim.address,
                window,
                label=claim.labelled,
                claim=claim,
                neighbours=others,
            )
            # Logging in took time, and the claim must not end before the window does.
            if claim.renew(lease.end - lease.start):
                return lease
        except BaseException:
            claim.release()
            raise
        lease.release()
        return None
