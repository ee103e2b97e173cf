"""What the three sources of a server have in common."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.passwords import cheap_verifier, new_password
from pytest_publishrace.postgres.servers import programs
from pytest_publishrace.postgres.servers.dumps import Client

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

OWN_OPTIONS = {"options": "", "sslmode": "disable", "gssencmode": "disable"}


@dataclass(frozen=True)
class Running:
    address: Address
    """A database to connect to for creating others."""
    origin: str
    private: bool
    """Nobody else uses the server, and it ends with the run."""
    client: Client
    log: Callable[[], str] = str


def as_arguments(parameters: dict[str, str]) -> list[str]:
    return [word for name, value in parameters.items() for word in ("-c", f"{name}={value}")]


def log_in(
    first: Address, alive: Callable[[], bool], log: Callable[[], str], pause: float
) -> Address:
    """Wait for a server that we started, and give it a password for this run alone."""
    # Imported here, so that psycopg loads while the server starts.
    from pytest_publishrace.postgres.servers.admin import Admin, Unreachable

    address = replace(first, password=new_password())
    deadline = time.monotonic() + programs.PATIENCE
    # A session leaves a catalog cache file in template1, which speeds up each copy's first login.
    with closing(Admin(replace(first, dbname="template1"))) as admin:
        while True:
            try:
                admin.run("ALTER ROLE CURRENT_USER PASSWORD {}", cheap_verifier(address.password))
                return address
            except Unreachable as error:
                if not alive():
                    raise PublishraceError(f"Postgres did not start.{log()}") from None
                if "definition of service" in str(error) or "service file" in str(error):
                    raise PublishraceError(f"{error}\nCorrect PGSERVICE, or unset it.") from None
                if time.monotonic() > deadline:
                    late = f"Postgres was not ready in {programs.PATIENCE:g} s."
                    raise PublishraceError(f"{late} {error}{log()}") from None
            time.sleep(pause)
