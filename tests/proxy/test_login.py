"""Logging in through the proxy, above all to a user's server."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

import psycopg
import pytest
import trustme

from pytest_publishrace.engine.api import Race
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.login import Login, proxy_password
from pytest_publishrace.postgres.proxy.upstream import Upstream
from pytest_publishrace.postgres.servers.binaries import NotInstalled, find_binaries
from pytest_publishrace.postgres.servers.settings import Settings
from tests.proxy.bench import Bench
from tests.proxy.raw import Client, Q, codes, greeting, play
from tests.proxy.secure import ODD_PASSWORDS, PASSWORD, secure_server
from tests.proxy.test_drivers import psycopg_copy, with_asyncpg
from tests.servers.helpers import wait_until


@pytest.fixture(scope="module")
def server():
    try:
        binaries = find_binaries(Settings.read().bindir)
    except NotInstalled:
        pytest.skip("these tests start a server from local binaries")
    with secure_server(binaries) as server:
        yield server


def ask(dsn, sql="SELECT current_user", **keywords):
    with psycopg.connect(dsn, **keywords) as connection:
        return connection.execute(sql).fetchone()[0]


@pytest.mark.parametrize("user", ["scram", "old", "clear", "cheap", *ODD_PASSWORDS])
def test_password_stays_between_the_proxy_and_the_server(user, server):
    password = ODD_PASSWORDS.get(user, PASSWORD)
    with server.database(user, password=password) as db:
        assert ask(db.dsn) == user
        assert password not in unquote(db.dsn)
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            ask(db.dsn, password="wrong")


@pytest.mark.parametrize("user", ["trusted", "peered", "certified"])
def test_server_that_asks_for_no_password_is_not_opened_to_all(user, server):
    certificate = server.folder / "client.pem"
    route = {
        "peered": {"host": server.folder, "hostaddr": None},
        "certified": {"sslcert": certificate, "sslkey": certificate},
    }
    with server.database(user, **route.get(user, {})) as db:
        assert ask(db.dsn) == user
        assert with_asyncpg(lambda connection: connection.fetchval("SELECT 7"))(db.dsn) == 7
        write = Q("CREATE TABLE intruded ()")
        guess = greeting(db.dsn.replace(proxy_password(), "guess"))
        startup = guess[: int.from_bytes(guess[:4])]
        for attempt, code in (guess, "28P01"), (guess + write, "08P01"), (startup + write, "08P01"):
            with closing(Client(db.dsn, log_in=False)) as client:
                assert codes(client.say(attempt)) == [code]
        assert db.execute("SELECT to_regclass('intruded')").fetchone() == (None,)


def test_another_role_logs_in_with_its_own_password(server):
    with server.database("trusted") as db:
        assert ask(db.dsn, user="scram", password=PASSWORD) == "scram"
        with pytest.raises(psycopg.OperationalError, match="asked for the database 'nowhere'"):
            ask(db.dsn, dbname="nowhere")


def test_options_of_the_dsn_apply_unless_the_application_overrules_them(server):
    both = "SELECT current_setting('search_path') || ' ' || current_setting('work_mem')"
    with server.database("trusted", options="-c search_path=app -c work_mem=5MB") as db:
        assert db.execute(both).fetchone() == (ask(db.dsn, both),) == ("app 5MB",)
        assert ask(db.dsn, both, options="-c work_mem=6MB") == "app 6MB"


def test_variable_that_demands_tls_does_not_keep_the_application_out(server, monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "require")
    with server.database("trusted", sslmode=None, sslrootcert=None) as db:
        assert ask(db.dsn, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


def test_races_and_large_transfers_over_tls(server):
    with (
        server.database("scram", password=PASSWORD, channel_binding="require") as db,
        Race(db) as race,
        closing(Bench(db, race)) as bench,
    ):

        def check(run):
            assert run.results[0] is True

        actors = [partial(psycopg_copy, db.dsn), bench.look]
        assert race.explore(actors, check).complete
        race.burst(actors, check, rounds=2)


def test_proxy_verifies_the_certificate_itself(server, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with server.database("trusted") as db:
        other_root = {**db.address.options, "sslrootcert": str(tmp_path / "other.pem")}
        for change in {"host": "other.test"}, {"options": other_root}:
            with pytest.raises(OSError, match="certificate verify failed"):
                Upstream(replace(db.address, **change), "127.0.0.1", tls=True).connect()


@pytest.mark.skipif(psycopg.pq.version() < 180000, reason="libpq 18 brought protocol 3.2")
def test_newest_protocol_and_its_cancel_key_over_tls(server):
    with (
        server.database("scram", password=PASSWORD) as db,
        psycopg.connect(db.dsn, max_protocol_version="latest") as connection,
    ):
        is_new = connection.info.server_version >= 180000
        assert connection.pgconn.full_protocol_version == (30002 if is_new else 30000)
        connection.pgconn.send_query(b"SELECT pg_sleep(30)")
        sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        wait_until(lambda: db.execute(sleeping).rowcount)
        connection.cancel_safe()
        wait_until(lambda: not db.execute(sleeping).rowcount)
        assert connection.pgconn.get_result().error_field(ord("C")) == b"57014"
        connection.close()


def test_failed_login_inside_a_race(bench):
    def knock():
        with closing(Client(bench.db.dsn, log_in=False)) as client:
            return codes(client.say(greeting(bench.db.dsn.replace(proxy_password(), "wrong"))))

    def check(run):
        assert run.results[0] == ["28P01"]

    actors = [knock, partial(play, [Q("TABLE t")], bench.db.dsn)]
    bench.race.explore([lambda: (knock(), bench.look())[0], actors[1]], check)
    bench.race.burst(actors, check, rounds=2)


@pytest.mark.parametrize(
    ("requests", "text"),
    [
        ([(7, b"")], "method 7"),
        ([(10, b"SCRAM-SHA-256\0\0"), (11, b"r=other,s=AAAA,i=1")], "challenge"),
        ([(10, b"SCRAM-SHA-256\0\0"), (12, b"v=AAAA"), (0, b"")], "no proof"),
    ],
)
def test_server_whose_login_cannot_be_completed(requests, text):
    login = Login(Address("", 0, "app", PASSWORD, "app"), wire.startup(3 << 16, {b"user": b"app"}))
    login.begin(proxy_password().encode(), b"app")
    with pytest.raises(wire.Refusal, match=text):
        [login.answer(wire.message(b"R", code.to_bytes(4) + data)) for code, data in requests]
