"""Refuses a given server on which races cannot be run, and says why."""

from contextlib import closing

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.servers.admin import Admin, Unreachable

_FACTS = "SELECT pg_backend_pid(), pg_is_in_recovery(), current_database()"
# A pool hands out the backend that was freed last, or each in turn. These turns show both.
_TURNS = (0, 0, 1, 0, 1, 1, 0, 1)
_GO_DIRECT = (
    "Give the address of Postgres itself: a hosting service calls it the direct or unpooled "
    "connection. Or leave the DSN out, and publishrace starts a server of its own."
)


def require_sessions(address: Address) -> str:
    """Each connection must keep one backend of a primary. Returns the database that it is in."""
    # Nothing is SET: behind a pooler that would stay on a backend that others go on to use.
    with closing(Admin(address, setup="")) as one, closing(Admin(address, setup="")) as other:
        answers = [(one, other)[turn].run(_FACTS)[0] for turn in _TURNS]
    pids, standby, databases = zip(*answers, strict=True)
    if "t" in standby:
        raise PublishraceError(
            f"{_place(address)} is a hot standby, which is read-only. Give the primary's address."
        )
    if not len(set(pids)) == len(set(zip(_TURNS, pids, strict=True))) == 2:
        raise PublishraceError(
            f"{_place(address)} is a connection pooler in transaction or statement mode, such as "
            "PgBouncer: a connection does not keep one backend, so its locks cannot be followed. "
            f"{_GO_DIRECT}"
        )
    return str(databases[0])


def require_own_database(address: Address) -> None:
    """`address` names a database that we have just created."""
    try:
        reached = require_sessions(address)
    except Unreachable as error:
        raise PublishraceError(
            f"{_place(address)} does not let us into the databases that we create. A connection "
            "pooler may know only some names, or pg_hba.conf may admit the role only to some. "
            f"{_GO_DIRECT}\n{error}"
        ) from None
    if reached != address.dbname:
        raise PublishraceError(
            f"{_place(address)} is a connection pooler that leads to the database {reached} "
            f"whichever is asked for, so tests would write there. {_GO_DIRECT}"
        )


def _place(address: Address) -> str:
    return f"The server at {address.host}:{address.port}"
