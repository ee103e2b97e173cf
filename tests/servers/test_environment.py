"""PG* variables and service files that are meant for the user's real server."""

import asyncio

import asyncpg
import psycopg
import psycopg2
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.settings import Settings
from tests.servers.helpers import query, value

SERVICE = "[prod]\nhostaddr=127.0.0.1\nport=1\nsslmode=require\ntarget_session_attrs=standby\n"
ENVIRONMENTS = [
    {"PGSSLROOTCERT": "system"},
    {"PGREQUIREAUTH": "scram-sha-256"},
    {"PGSSLNEGOTIATION": "direct", "PGSSLMODE": "require"},
    {"PGCHANNELBINDING": "require", "PGSSLMODE": "require"},
    {"PGSSLCERTMODE": "require", "PGREQUIRESSL": "1"},
    {"PGREQUIREPEER": "someone", "PGGSSENCMODE": "require", "PGMINPROTOCOLVERSION": "3.2"},
    {"PGSERVICE": "prod"},
]


async def with_asyncpg(dsn):
    await (await asyncpg.connect(dsn)).close()


def demand(variables, monkeypatch, tmp_path):
    (tmp_path / "services").write_text(SERVICE)
    for name, text in {"PGSERVICEFILE": str(tmp_path / "services"), **variables}.items():
        monkeypatch.setenv(name, text)


@pytest.mark.parametrize("variables", ENVIRONMENTS, ids=lambda variables: next(iter(variables)))
def test_our_server_is_not_held_to_them(variables, server, monkeypatch, tmp_path):
    """They may come after its start, when the application loads its .env file."""
    demand(variables, monkeypatch, tmp_path)
    with server.database() as address, RaceDb(address) as db:
        query(address, "CREATE TABLE t ()")
        psycopg.connect(db.dsn).close()
        if "PGMINPROTOCOLVERSION" not in variables:  # its libpq is too old for that
            psycopg2.connect(db.dsn).close()
        asyncio.run(with_asyncpg(db.dsn))


def test_our_server_starts_under_all_of_them(monkeypatch, tmp_path):
    for variables in ENVIRONMENTS:
        demand(variables, monkeypatch, tmp_path)
    with open_server() as server, server.database() as address:
        query(address, "CREATE TABLE t ()")


def test_a_service_that_does_not_exist_is_named_at_once(monkeypatch, tmp_path):
    demand({"PGSERVICE": "staging"}, monkeypatch, tmp_path)
    with pytest.raises(PublishraceError, match=r"(?s)staging.*Correct PGSERVICE"), open_server():
        pass


def test_a_given_dsn_overrules_them_on_every_connection(given, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    settings = Settings(dsn=f"{given.dsn}&channel_binding=prefer")
    with open_server(settings) as server, server.database() as address:
        assert value(address, "SELECT current_user") == "tester"
