import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.settings import Settings
from tests.servers.helpers import PASSWORD, query, value
from tests.servers.test_databases import TABLES, migration


def test_ordinary_role_works_and_the_users_database_is_untouched(given):
    query(given.address, "CREATE TABLE precious AS SELECT 42 AS answer")
    query(given.address, "ALTER ROLE tester SET statement_timeout = '20s'")
    migrate = migration("CREATE TABLE t ()")
    with open_server(given.settings) as server:
        assert "your server" in server.description
        for _ in range(3):
            with server.database(migrate) as address:
                assert not address.ours
                assert query(address, "SELECT count(*), to_regclass('precious') FROM t") == [
                    (0, None)
                ]
                query(address, "INSERT INTO t DEFAULT VALUES")
    assert not given.databases()
    assert value(given.address, TABLES) == 1
    assert value(given.address, "TABLE precious") == 42


def test_roles_on_a_given_server_are_left_alone(given):
    with open_server(given.settings) as server, server.database():
        query(given.address, "CREATE ROLE colleague")
    assert value(given.address, "SELECT to_regrole('colleague')") == "colleague"


def test_missing_privilege_is_named(given):
    query(given.address, "ALTER ROLE tester NOCREATEDB")
    advice = 'ALTER ROLE "tester" CREATEDB'
    with pytest.raises(PublishraceError, match=advice), open_server(given.settings):
        pass


@pytest.mark.parametrize(
    "form", ["quoted", "sqlalchemy", "prisma", "keywords", "passfile", "template1"]
)
def test_dsn_as_people_write_it(form, given, monkeypatch, tmp_path):
    keywords = f"host={given.address.host} port={given.address.port} user=tester dbname=postgres"
    passfile = tmp_path / "pgpass"
    passfile.write_text(f"*:*:*:tester:{PASSWORD}\n")
    passfile.chmod(0o600)
    dsn = {
        "quoted": f' "{given.dsn}"\r\n',
        "sqlalchemy": given.dsn.replace("postgresql:", "postgresql+asyncpg:"),
        "prisma": given.dsn.replace("?", "?schema=public&pgbouncer=true&") + "&connection_limit=5",
        "keywords": f"{keywords} password='{PASSWORD}'",
        "passfile": f"{keywords} passfile={passfile}",
        "template1": given.dsn.replace(given.address.dbname, "template1"),
    }[form]
    monkeypatch.setenv("PUBLISHRACE_DSN", dsn)
    with open_server() as server, server.database() as address:
        assert address.password == PASSWORD
        assert value(address, "SELECT current_user") == "tester"


@pytest.mark.parametrize("password", ["hun@ter2", "hun/ter2", "hun%ter2", "hun ter2"])
def test_unescaped_password_is_refused_and_not_shown(password, tmp_path):
    settings = Settings(dsn=f"postgresql://tester:{password}@/app?host={tmp_path}")
    with pytest.raises(PublishraceError, match="%40") as caught, open_server(settings):
        pass
    del caught.traceback[0]  # this test's own frame
    assert "ter2" not in str(caught.getrepr(funcargs=True, showlocals=True))


def test_prismas_schema_alone_is_passed_over(given, monkeypatch):
    monkeypatch.setenv("PGHOST", given.address.host)
    with open_server(Settings(dsn=given.dsn.partition("?")[0] + "?schema=public")) as server:
        assert "your server" in server.description


def test_unknown_parameter_is_named(given):
    settings = Settings(dsn=f"{given.dsn}&sslaccept=strict")
    with pytest.raises(PublishraceError, match="parameter 'sslaccept'"), open_server(settings):
        pass


def test_unreachable_dsn_is_an_error_not_a_reason_to_start_our_own(tmp_path):
    settings = Settings(dsn=f"host={tmp_path}")
    with pytest.raises(PublishraceError, match="Cannot connect"), open_server(settings):
        pass
