import psycopg
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.servers import server as serving
from pytest_publishrace.postgres.servers.choice import open_server
from tests.servers.helpers import query, value

TABLES = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"


def migration(script, calls=None):
    def migrate(dsn):
        if calls is not None:
            calls.append(dsn)
        with psycopg.connect(dsn) as connection:
            connection.execute(script)

    return migrate


def test_each_database_is_clean_and_old_ones_go(server):
    for _ in range(12):
        with server.database() as address:
            assert value(address, TABLES) == 0
            query(address, "CREATE TABLE t ()")
            count = value(address, "SELECT count(*) FROM pg_database")
    assert count < 10


def test_a_session_left_open_is_ended(server):
    with server.database() as address:
        leaked = psycopg.connect(**address.keywords())
        leaked.execute("CREATE TABLE t ()")
    with server.database(), pytest.raises(psycopg.OperationalError):
        leaked.execute("SELECT pg_sleep(30)")


def test_no_housekeeping_runs_while_a_database_is_in_use(server):
    busy = """SELECT count(*) FROM pg_stat_activity WHERE query ~ '^(CREATE|DROP) DATABASE'
        AND state = 'active'"""
    for _ in range(4):
        with server.database() as outer, psycopg.connect(**outer.keywords(), autocommit=True) as c:
            assert c.execute(busy).fetchone() == (0,)
            with server.database() as inner:
                assert inner.dbname != outer.dbname
            assert c.execute(busy).fetchone() == (0,)


def test_roles_and_their_defaults_go_with_the_test(server):
    for _ in range(2):
        with server.database() as address:
            assert value(address, "SHOW work_mem") == "4MB"
            query(
                address,
                'CREATE ROLE "App {0}"; CREATE TABLE t (); ALTER TABLE t OWNER TO "App {0}"',
            )
            query(address, "ALTER ROLE CURRENT_USER SET work_mem = '9MB'")


def test_a_test_may_end_every_session_on_the_server(server):
    with server.database() as address:
        query(
            address,
            """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'""",
        )
    with server.database() as address:
        assert value(address, TABLES) == 0


def test_migrations_run_once_and_copies_are_independent(server):
    calls = []
    migrate = migration("CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES", calls)
    for _ in range(3):
        with server.database(migrate) as address:
            assert value(address, "INSERT INTO t DEFAULT VALUES RETURNING id") == 2
        with server.database() as address:
            assert value(address, TABLES) == 0
    assert len(calls) == 1
    assert calls[0].startswith("postgresql://")


def test_copies_keep_the_roles_settings_and_grants_of_migrations(server):
    migrate = migration("""
        CREATE ROLE reader;
        ALTER ROLE reader SET work_mem = '7MB';
        DO $$ BEGIN EXECUTE format($q$
            ALTER DATABASE %1$I SET search_path = "My, App", public;
            ALTER DATABASE %1$I SET default_transaction_isolation = 'repeatable read';
            ALTER ROLE CURRENT_USER IN DATABASE %1$I SET app.note = 'a=b, {it''s}';
            REVOKE TEMPORARY ON DATABASE %1$I FROM PUBLIC;
            GRANT CREATE ON DATABASE %1$I TO reader $q$, current_database());
        END $$""")
    may = "SELECT has_database_privilege('reader', current_database(), '{}')".format
    for _ in range(2):
        with server.database(migrate) as address:
            assert value(address, "SHOW search_path") == '"My, App", public'
            assert value(address, "SHOW transaction_isolation") == "repeatable read"
            assert value(address, "SHOW app.note") == "a=b, {it's}"
            rights = [value(address, may(right)) for right in ("CONNECT", "CREATE", "TEMP")]
            assert rights == [True, True, False]
            defaults = "SELECT rolconfig FROM pg_roles WHERE rolname = 'reader'"
            assert value(address, defaults) == ["work_mem=7MB"]
            query(address, "ALTER ROLE reader SET work_mem = '8MB'")


def test_migrations_may_be_async_and_leave_a_connection_open(server):
    kept = []

    async def migrate(dsn):
        kept.append(psycopg.connect(dsn, autocommit=True))
        kept[0].execute("CREATE TABLE t ()")

    with server.database(migrate) as address:
        assert value(address, TABLES) == 1
    kept[0].close()


def test_failed_migrations_fail_every_test_and_run_once(server):
    calls = []
    migrate = migration("CREATE TABEL t ()", calls)
    for _ in range(2):
        with pytest.raises(PublishraceError, match="TABEL"), server.database(migrate):
            pass
    assert len(calls) == 1


def test_templates_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(serving, "_MOST_TEMPLATES", 2)
    counts = []
    with open_server() as server:
        for _ in range(8):
            with server.database(migration("CREATE TABLE t ()")) as address:
                counts.append(value(address, "SELECT count(*) FROM pg_database"))
    assert counts[-1] <= counts[-3]


def test_migrate_must_be_a_function(server):
    with pytest.raises(PublishraceError, match="not a str"), server.database("schema.sql"):
        pass
