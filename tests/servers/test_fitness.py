"""Given servers on which races cannot be run: real poolers and a real standby."""

from contextlib import ExitStack

import psycopg
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.cluster import FIRST_PASSWORD, make_cluster
from pytest_publishrace.postgres.servers.programs import Programs
from pytest_publishrace.postgres.servers.settings import Settings
from tests.pgbouncer import pgbouncer
from tests.servers.helpers import doctor, query, value, wait_until
from tests.servers.test_databases import migration


def refusal(dsn):
    with pytest.raises(PublishraceError) as caught, open_server(Settings(dsn=dsn)):
        pass
    return str(caught.value)


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_shared_backends_are_refused_and_left_as_they_were(mode, given):
    with pgbouncer(given.dsn, mode) as dsn:
        assert "pooler in transaction or statement mode" in refusal(dsn)
        with psycopg.connect(dsn, autocommit=True) as application:
            assert application.execute("SHOW search_path").fetchone() == ('"$user", public',)


@pytest.mark.parametrize("in_turn", [0, 1])
@pytest.mark.parametrize("backends", [2, 3])
def test_a_warm_pool_is_refused_too(in_turn, backends, given):
    with pgbouncer(given.dsn, "transaction", server_round_robin=in_turn) as dsn:
        with ExitStack() as stack:
            for _ in range(backends):
                stack.enter_context(psycopg.connect(dsn)).execute("SELECT 1")
        assert "pooler in transaction or statement mode" in refusal(dsn)


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        (None, "does not let us into the databases that we create"),
        ("pool_mode=transaction", "pooler in transaction or statement mode"),
        ("dbname=postgres", "leads to the database postgres whichever is asked for"),
    ],
)
def test_a_pool_must_serve_our_databases_too(others, cause, given):
    databases = {given.address.dbname: ""} | ({"*": others} if others else {})
    with pgbouncer(given.dsn, "session", databases=databases) as dsn:
        assert cause in refusal(dsn)
    assert not given.databases()


def test_session_mode_works(given):
    migrate = migration("CREATE TABLE t ()")
    with pgbouncer(given.dsn, "session") as dsn, open_server(Settings(dsn=dsn)) as server:
        for _ in range(3):
            with server.database(migrate) as address:
                query(address, "INSERT INTO t DEFAULT VALUES")
                assert value(address, "SELECT count(*) FROM t") == 1
    assert not given.databases()


def test_a_race_has_its_verdict_in_session_mode(pytester, given):
    pytester.makepyfile("""
        import psycopg, pytest

        @pytest.mark.parametrize("lock", ["", "FOR UPDATE"], ids=["racy", "locked"])
        def test_it(race, race_db, lock):
            race_db.execute("CREATE TABLE t AS SELECT 0 AS n")

            def add():
                with psycopg.connect(race_db.dsn) as conn:
                    [[n]] = conn.execute(f"SELECT n FROM t {lock}")
                    conn.execute("UPDATE t SET n = %s", [n + 1])

            race.explore([add, add], lambda run: race_db.execute("TABLE t").fetchone() == (2,))
    """)
    with pgbouncer(given.dsn, "session") as dsn:
        result = pytester.runpytest_subprocess(f"--publishrace-dsn={dsn}")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*_ test_it?racy? _*", "*Race found*"])


def test_pytest_and_doctor_give_the_cause(pytester, given):
    pytester.makepyfile("def test_it(race): pass")
    with pgbouncer(given.dsn, "transaction") as dsn:
        result = pytester.runpytest_subprocess(f"--publishrace-dsn={dsn}")
        checkup = doctor(f"--publishrace-dsn={dsn}")
    result.assert_outcomes(errors=1)
    assert checkup.returncode == 2
    for output in result.stdout.str(), checkup.stderr:
        assert "is a connection pooler" in output


def test_a_hot_standby_is_refused(binaries, datadir):
    programs = Programs(binaries, datadir)
    make_cluster(programs)
    (programs.data / "standby.signal").touch()
    standby = programs.start(
        binaries.folder / "postgres", "-D", programs.data, "-F", "-h", "", "-k", datadir
    )
    try:
        wait_until(lambda: standby.poll() is not None or "ready to accept" in programs.log())
        dsn = f"host={datadir} user=postgres password={FIRST_PASSWORD}"
        assert "is a hot standby" in refusal(dsn)
    finally:
        standby.send_signal(3)
        standby.wait()
