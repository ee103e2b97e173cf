"""Autoload, `-p publishrace` and `pytest_plugins`, alone and in every mix."""

from itertools import product

import pytest

WAYS = [ways for ways in product([False, True], repeat=3) if any(ways)]


@pytest.mark.parametrize(("autoload", "option", "conftest"), WAYS)
def test_the_fixtures_and_options_are_there(pytester, monkeypatch, autoload, option, conftest):
    if not autoload:
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    if conftest:
        pytester.makeconftest('pytest_plugins = ["pytest_publishrace.plugin"]')
    pytester.makepyfile("""
        def test_it(race, race_db, orchestrator, inbox_lease, pytestconfig):
            assert race_db.execute("SELECT 1").fetchone() == (1,)
            assert pytestconfig.getoption("publishrace_target") is None
    """)
    result = pytester.runpytest_subprocess(*["-p", "publishrace"] * option)
    result.assert_outcomes(passed=1)
