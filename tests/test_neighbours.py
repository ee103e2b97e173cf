"""Beside other plugins, and beside a project's own fixtures."""

import pytest

RACING = """
import pytest

@pytest.fixture(scope="session")
def race_db():
    return {"Monaco": 78}

@pytest.fixture(scope="session")
def race(race_db):
    return "Monaco"

@pytest.fixture
def orchestrator():
    return "theirs"
"""
OF_RACING = """
import pytest
from hypothesis import given, settings, strategies as st

def test_plain(race, race_db, orchestrator):
    assert (race_db[race], orchestrator) == (78, "theirs")

@settings(max_examples=2, database=None)
@given(n=st.integers())
def test_property(race, race_db, n):
    assert race_db[race] == 78

@settings(max_examples=2, database=None)
@given(n=st.integers())
def test_health_check(orchestrator, mail_server, n):
    pass
"""


@pytest.mark.parametrize("module", ["conftest", "racing"])
def test_a_projects_own_fixtures_are_left_alone(module, pytester):
    pytester.makepyfile(**{module: RACING}, test_racing=OF_RACING)
    early = ["-p", "racing"] * (module == "racing")
    result = pytester.runpytest_subprocess(*early, "--publishrace-html=page.html")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*function-scoped fixture*'orchestrator'*"])
    result.stdout.no_fnmatch_line("publishrace: Postgres*")
    assert "test_plain" not in (pytester.path / "page.html").read_text()


def test_async_properties_start_afresh_under_either_plugin(pytester):
    pytester.makepyfile("""
        import asyncio, psycopg, pytest
        from hypothesis import given, settings, strategies as st

        ran = []

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @pytest.fixture
        def race_db(race_db):
            race_db.execute("CREATE TABLE t (n int)")
            return race_db

        def a_property():
            @settings(max_examples=3, database=None, derandomize=True)
            @given(n=st.integers(0, 99))
            async def test(race, race_db, n):
                async def add():
                    async with await psycopg.AsyncConnection.connect(race_db.dsn) as conn:
                        await conn.execute("INSERT INTO t VALUES (%s)", [n])

                assert race_db.execute("TABLE t").fetchall() == []
                assert (await race.explore([add, add])).complete
                await add()
                ran.append(n)

            return test

        test_anyio = pytest.mark.anyio(a_property())
        test_asyncio = pytest.mark.asyncio(a_property())

        def test_every_example_ran():
            assert len(ran) == 6
    """)
    pytester.runpytest_subprocess("-p", "no:django").assert_outcomes(passed=3)


def test_gevents_patch_is_refused_at_once(pytester):
    pytester.makepyfile("""
        import gevent.monkey, pytest

        @pytest.fixture
        def application():
            gevent.monkey.patch_all()

        def test_gevent_is_only_imported(race_db):
            pass

        def test_patched_by_a_fixture(application, mail_server):
            pass

        def test_race(race):
            pass

        def test_unrelated():
            pass
    """)
    result = pytester.runpytest_subprocess("-Wignore", timeout=60)
    result.assert_outcomes(passed=2, errors=2)
    result.stdout.fnmatch_lines(["E * gevent has monkey-patched this process*"] * 2)
