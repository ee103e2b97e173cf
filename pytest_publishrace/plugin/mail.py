"""The `mail_server` and `inbox_lease` fixtures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_publishrace.engine.services import Services
    from pytest_publishrace.mail import Lease, MailServer


@pytest.fixture
def mail_server(_publishrace_services: Services) -> Iterator[MailServer]:
    """An SMTP server at `.host` and `.port` that can delay, duplicate, reorder and misroute."""
    from pytest_publishrace.mail import MailServer

    with MailServer(_publishrace_services) as server:
        yield server


@pytest.fixture
def inbox_lease(mail_server: MailServer) -> Iterator[Lease]:
    """A fresh `.address` and `.label` on `mail_server`; `.wait_for()` accepts only their mail."""
    with mail_server.lease() as lease:
        yield lease
