"""The contract against real services, from configuration alone."""

import re
from pathlib import Path

import pytest

from tests.service.conftest import SERVICES
from tests.service.tables import write

PAGE = Path(__file__).parents[2] / "docs" / "your-service.md"
# Every check runs, but with fewer repeats than by default.
SIZES = {"publishers": 2, "rounds": 3, "budget": 40, "stories": 2}
SMALL = [f"--publishrace-{name}={size}" for name, size in SIZES.items()]


@pytest.fixture(params=["drizzle", "python"])
def table(request):
    is_node = request.param == "drizzle"
    folder = request.getfixturevalue("node_folder") if is_node else SERVICES / "python"
    return folder / "publishrace.toml"


def run(pytester, table, *more):
    return pytester.runpytest_subprocess(f"--publishrace-target={table}", "-p", "no:django", *more)


@pytest.mark.timeout(600)
def test_the_python_service_passes_the_whole_contract(pytester):
    result = run(pytester, SERVICES / "python" / "publishrace.toml", "-v", "-rs", *SMALL)
    assert result.ret == 0
    assert "skipped" not in result.parseoutcomes()
    passed = re.findall(r"test_rule_(\d+).* PASSED", result.stdout.str())
    assert {int(rule) for rule in passed} == set(range(1, 18))


def test_the_drizzle_service_passes_behind_its_login(pytester, node_folder):
    chosen = "not explore and not frozen and not rule_17 or rule_06"
    result = run(pytester, node_folder / "publishrace.toml", "-k", chosen, *SMALL)
    result.assert_outcomes(passed=39, skipped=3)  # It has no workspace and no agent.


def test_the_broken_variant_deploys_twice(pytester, table, monkeypatch):
    monkeypatch.setenv("FAULT", "no_lock")
    monkeypatch.setenv("WORKSPACES_VARIANT", "broken")
    result = run(pytester, table, "-k", "rule_01 and explore or rule_11")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(
        ["Rule 1 is broken*", "*asked for 2 deploys, not 1*", "*application log*", "The last req*"]
    )


def test_the_example_in_the_manual_tells_right_from_broken(pytester, node_folder, monkeypatch):
    monkeypatch.setenv("TEST_PASSWORD", "password-for-tests")
    (example,) = re.findall(r"(?s)```toml\n(.*?)```", PAGE.read_text())
    header = "[tool.publishrace]\n"
    pytester.makepyprojecttoml(example.replace(header, f"{header}directory = '{node_folder}'\n"))
    result = run(pytester, "pyproject.toml", "-k", "rule_03 and first and explore or rule_11")
    result.assert_outcomes(passed=2)

    monkeypatch.setenv("FAULT", "no_lock")
    result = run(pytester, "pyproject.toml", "-k", "rule_01 and explore")
    result.stdout.fnmatch_lines(["Rule 1 is broken*", "*Race found with 1 forced switch*"])


def test_a_mistake_in_the_table_is_a_usage_error(pytester):
    result = run(pytester, write(pytester.path, strat="npm start"))
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(
        ["*tool.publishrace.strat is not a known key; did you mean start?*"]
    )
