"""The `mail_server` and `inbox_lease` fixtures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_publishrace.mail import Lease, MailServer
    from pytest_publishrace.race.outside import Outside


@pytest.fixture
def mail_server(_publishrace_outside: Outside) -> Iterator[MailServer]:
    """An SMTP server at `.host` and `.port` that can delay, duplicate, reorder and misroute."""
    from pytest_publishrace.mail import MailServer

    with MailServer(_publishrace_outside) as server:
        yield server


@pytest.fixture
def inbox_lease(mail_server: MailServer) -> Iterator[Lease]:
    """A fresh `.address` and `.label` on `mail_server`; `.wait_for()` accepts only their mail."""
    with mail_server.lease() as lease:
        yield lease
