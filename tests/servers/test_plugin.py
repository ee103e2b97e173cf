import pytest

from tests.servers.helpers import PASSWORD, doctor, query

WRITES = """
    import psycopg, pytest

    @pytest.mark.parametrize("n", range(4))
    def test_clean(_publishrace_address, n):
        with psycopg.connect(**_publishrace_address.keywords()) as connection:
            [[first]] = connection.execute("INSERT INTO t DEFAULT VALUES RETURNING id")
        assert first == 1
"""
MIGRATES = """
    import psycopg, pytest

    @pytest.fixture(scope="session")
    def publishrace_migrate():
        def migrate(dsn):
            with psycopg.connect(dsn) as connection:
                connection.execute("CREATE TABLE t (id serial)")
        return migrate
"""


@pytest.mark.parametrize("source", ["local binaries", "your server"])
def test_xdist_workers_keep_apart_and_the_summary_names_the_server(source, pytester, given):
    pytester.makeconftest(MIGRATES)
    pytester.makepyfile(WRITES)
    dsn = [f"--publishrace-dsn={given.dsn}"] if source == "your server" else []
    result = pytester.runpytest_subprocess("-p", "xdist.plugin", "-n2", "-Werror", *dsn)
    result.assert_outcomes(passed=4)
    [line] = [line for line in result.outlines if line.startswith("publishrace: Postgres")]
    assert source in line
    assert not given.databases()


def test_unused_plugin_starts_nothing_and_imports_nothing_heavy(pytester):
    pytester.makepyfile("""
        import sys

        def test_it():
            assert not {"psycopg", "httpx", "testcontainers", "psutil"} & set(sys.modules)
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*Postgres*")


@pytest.mark.parametrize("password", [PASSWORD, "tiny_pw"])
def test_no_password_in_any_output(password, pytester, given, monkeypatch):
    query(given.address, f"ALTER ROLE tester PASSWORD '{password}'")
    dsn = f"host={given.address.host} user=tester dbname=postgres password='{password}'"
    monkeypatch.setenv("PUBLISHRACE_DSN", dsn)
    pytester.makepyfile("""
        import subprocess, psycopg, pytest

        def test_in_a_drivers_frames(race_db):
            print(race_db.dsn)
            psycopg.connect(race_db.dsn, connect_timeout="soon")

        def test_in_an_assertion(race_db):
            assert race_db.address.keywords() == {}

        class TestMigrations:
            @pytest.fixture
            def publishrace_migrate(self):
                return lambda dsn: subprocess.run(["false", dsn], check=True)

            def test_in_their_error(self, race_db):
                pass
    """)
    result = pytester.runpytest_subprocess("--showlocals", "--junitxml=junit.xml")
    result.assert_outcomes(failed=2, errors=1)
    output = result.stdout.str() + result.stderr.str() + (pytester.path / "junit.xml").read_text()
    assert "tester:***@" in output
    assert password[:6] not in output
    assert password[-4:] not in output


def test_refused_login_shows_no_password(pytester, given):
    query(given.address, "ALTER ROLE tester PASSWORD 'changed'")
    pytester.makeini(f"[pytest]\npublishrace_dsn = {given.dsn}")
    pytester.makepyfile("def test_it(_publishrace_address): pass")
    result = pytester.runpytest_subprocess("--showlocals", "--full-trace")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*password authentication failed*"])
    assert PASSWORD[:6] not in result.stdout.str()


@pytest.mark.parametrize("option", ["--publishrace-postgres=sqlite", "--publishrace-conf=fsync"])
def test_bad_option_is_a_usage_error(option, pytester):
    result = pytester.runpytest(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert option.partition("=")[0] in result.stderr.str()


def test_doctor_reads_the_ini_file_and_an_option_beats_it(pytester, given):
    pytester.makepyprojecttoml(f"[tool.pytest.ini_options]\npublishrace_dsn = '{given.dsn}'")
    run = doctor()
    assert (run.returncode, run.stderr) == (0, "")
    assert "your server" in run.stdout
    assert "tester, not a superuser" in run.stdout
    assert "local binaries" in doctor("--publishrace-postgres=local").stdout


def test_doctor_fails_when_tests_would(pytester, given):
    query(given.address, "ALTER ROLE tester NOCREATEDB")
    run = doctor("--publishrace-dsn", given.dsn)
    assert run.returncode == 2
    assert "CREATEDB" in run.stderr
