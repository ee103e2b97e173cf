"""Make concurrency bugs in Postgres-backed apps fail on demand."""

from pytest_publishrace.errors import (
    Inconclusive,
    MailNotFound,
    PublishraceError,
    RaceFound,
    SerialFailure,
    Unrepeatable,
)

__all__ = [
    "Inconclusive",
    "MailNotFound",
    "PublishraceError",
    "RaceFound",
    "SerialFailure",
    "Unrepeatable",
]
