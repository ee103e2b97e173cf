"""What the three sources of a server have in common."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_publishrace.postgres.address import Address

THROWAWAY = {
    "fsync": "off",
    "full_page_writes": "off",
    "wal_init_zero": "off",
    "max_wal_size": "128MB",
    "autovacuum": "off",
    "jit": "off",
    "max_connections": "600",  # 256 actors with two each, and some to spare
    "timezone": "UTC",
    "lc_messages": "C",
    # Leaves out ERROR, which a search provokes many thousand times.
    "log_min_messages": "log",
    "log_checkpoints": "off",
}
"""Server parameters. None changes what a transaction sees or waits for."""

OWN_OPTIONS = {
    "hostaddr": "",
    "options": "",
    "sslmode": "disable",
    "gssencmode": "disable",
    "channel_binding": "disable",
    "target_session_attrs": "any",
}
"""Outrank the PG* variables that a user has set for some other server."""


@dataclass(frozen=True)
class Running:
    address: Address
    """A database to connect to for creating others."""
    origin: str
    private: bool
    """Nobody else uses the server, and it ends with the run."""
    log: Callable[[], str] = str


def as_arguments(parameters: dict[str, str]) -> list[str]:
    return [word for name, value in parameters.items() for word in ("-c", f"{name}={value}")]
