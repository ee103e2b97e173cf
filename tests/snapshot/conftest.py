import secrets
from contextlib import ExitStack, closing

import psycopg
import pytest

from pytest_publishrace.postgres import quiet
from pytest_publishrace.postgres.snapshot import Snapshot, capture, restore


@pytest.fixture
def admin(_publishrace_address):
    with psycopg.connect(**_publishrace_address.keywords(), autocommit=True) as conn:
        yield conn


@pytest.fixture(params=["superuser", "owner"])
def role(request):
    return request.param


@pytest.fixture
def connect(_publishrace_address, admin, role):
    """Opens connections as a superuser, or as a plain role that owns the database."""
    keywords = _publishrace_address.keywords()
    if role == "owner":
        user, password = f"owner_{secrets.token_hex(4)}", secrets.token_hex(8)
        keywords |= {"user": user, "password": password}
        admin.execute(f"""
            CREATE ROLE {user} LOGIN PASSWORD '{password}';
            ALTER DATABASE "{keywords["dbname"]}" OWNER TO {user};
            ALTER SCHEMA public OWNER TO {user}""")
    with ExitStack() as stack:
        yield lambda **more: stack.enter_context(
            closing(psycopg.connect(**keywords | more, autocommit=True))
        )
    if role == "owner":
        admin.execute(f"REASSIGN OWNED BY {user} TO current_user; DROP OWNED BY {user}")
        admin.execute(f"DROP ROLE {user}")


@pytest.fixture
def app(connect):
    return connect()


@pytest.fixture(params=["polled", "watched", "logged"])
def strategy(request, monkeypatch):
    """Treats a tiny schema as itself, as one with many tables, or as one with large tables."""
    if request.param == "polled":
        monkeypatch.setattr(restore, "UNWATCHED_TABLES", 1000)
    if request.param == "watched":
        monkeypatch.setattr(restore, "UNWATCHED_TABLES", -1)
    if request.param == "logged":
        monkeypatch.setattr(capture, "SMALL_TABLE_ROWS", 0)
    return request.param


@pytest.fixture
def take(connect):
    conn = connect()
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Snapshot(conn)))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(quiet, "LOCK_TIMEOUT", "50ms")
