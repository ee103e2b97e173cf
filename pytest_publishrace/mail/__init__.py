"""Inbox leases: a mail check that accepts only its own run's mail."""

import importlib
from typing import TYPE_CHECKING, Any

from pytest_publishrace.errors import MailNotFound
from pytest_publishrace.mail.filter import Cause
from pytest_publishrace.mail.lease import Lease, lease_alias, lease_shared
from pytest_publishrace.mail.message import Attachment, Mail

if TYPE_CHECKING:
    from pytest_publishrace.mail.imap import Imap
    from pytest_publishrace.mail.mailpit import Mailpit
    from pytest_publishrace.mail.pool import Pool
    from pytest_publishrace.mail.server import MailServer

__all__ = [
    "Attachment",
    "Cause",
    "Imap",
    "Lease",
    "Mail",
    "MailNotFound",
    "MailServer",
    "Mailpit",
    "Pool",
    "lease_alias",
    "lease_shared",
]

# Each of these loads a large library, and most programs need only one.
_MODULES = {"Imap": "imap", "Mailpit": "mailpit", "MailServer": "server", "Pool": "pool"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
