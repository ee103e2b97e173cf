"""The contract against real services, from configuration alone."""

import re
from pathlib import Path

import pytest

from tests.service.conftest import SERVICES
from tests.service.tables import write

PYTHON = SERVICES / "python"
PAGE = Path(__file__).parents[2] / "docs" / "your-service.md"
# Every check runs, but with fewer repeats than by default.
SIZES = {"publishers": 2, "rounds": 3, "budget": 60, "stories": 2}
SMALL = [f"--publishrace-{name}={size}" for name, size in SIZES.items()]
# These runs mostly wait for a service's timers, so they overlap well.
SPREAD = "-p", "xdist", "-n3"
NOT_THE_LONGEST = "not (explore and (rule_05 or rule_12 or rule_16 or rule_17))"
EXPIRING = """
    import pathlib
    from app import app, authorize, HTTPException

    async def while_valid():
        if not pathlib.Path(__file__).with_name("valid").exists():
            raise HTTPException(401, "the token has expired")

    app.dependency_overrides[authorize] = while_valid
"""


@pytest.fixture
def contract(run):
    return lambda table, *more: run(f"--publishrace-target={table}", *more)


@pytest.mark.timeout(600)
def test_the_python_service_passes_the_whole_contract(contract):
    result = contract(PYTHON / "publishrace.toml", "-v", "-rs", *SMALL, *SPREAD)
    assert result.ret == 0
    assert result.parseoutcomes()["skipped"] == 2  # It never polls.
    passed = re.findall(r"PASSED \S+test_rule_(\d+)", result.stdout.str())
    assert {int(rule) for rule in passed} == set(range(1, 19))


@pytest.mark.parametrize(
    ("chosen", "outcomes"),
    [
        ("rule_01 or rule_02 or rule_06 or rule_11", {"passed": 9}),
        pytest.param(NOT_THE_LONGEST, {"passed": 50, "skipped": 3}, marks=pytest.mark.slow),
    ],
    ids=["main rules", "most rules"],
)
def test_the_drizzle_service_passes_behind_its_login(contract, node_folder, chosen, outcomes):
    """It has no workspace and no agent. `make services` also makes the long searches."""
    result = contract(node_folder / "publishrace.toml", "-k", chosen, *SMALL, *SPREAD)
    result.assert_outcomes(**outcomes)


def test_two_instances_expose_a_mutex_in_one_process(contract, node_folder, monkeypatch):
    monkeypatch.setenv("FAULT", "local_mutex")
    result = contract(node_folder / "publishrace.toml", "-k", "rule_01 and explore")
    result.stdout.fnmatch_lines(["Rule 1 is broken*", "*asked for 2 deploys, not 1*"])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "rule", "cases"), [("retry_post", 18, 1), ("poll_blip", 19, 2)])
def test_a_missing_reply_exposes_its_fault(contract, node_folder, monkeypatch, fault, rule, cases):
    monkeypatch.setenv("FAULT", fault)
    result = contract(node_folder / "publishrace.toml", "-k", "rule_18 or rule_19")
    result.assert_outcomes(failed=cases, passed=3 - cases)
    result.stdout.fnmatch_lines([f"Rule {rule} is broken*"])


def test_the_broken_variant_deploys_twice(contract, monkeypatch):
    monkeypatch.setenv("WORKSPACES_VARIANT", "broken")
    result = contract(PYTHON / "publishrace.toml", "-k", "rule_01 and explore or rule_11")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(
        ["Rule 1 is broken*", "*asked for 2 deploys, not 1*", "*application log*", "The last req*"]
    )


def test_the_example_in_the_manual_tells_right_from_broken(
    pytester, contract, node_folder, monkeypatch
):
    monkeypatch.setenv("TEST_PASSWORD", "password-for-tests")
    example = re.findall(r"(?s)```toml\n(.*?)```", PAGE.read_text())[0]
    header = "[tool.publishrace]\n"
    pytester.makepyprojecttoml(example.replace(header, f"{header}directory = '{node_folder}'\n"))
    result = contract("pyproject.toml", "-k", "rule_03 and first and explore or rule_11", *SMALL)
    result.assert_outcomes(passed=2)

    monkeypatch.setenv("FAULT", "no_lock")
    result = contract("pyproject.toml", "-k", "rule_01 and explore", *SMALL)
    result.stdout.fnmatch_lines(["Rule 1 is broken*", "*Race found with 1 forced switch*"])


def test_a_mistake_in_the_table_is_a_usage_error(pytester, contract):
    result = contract(write(pytester.path, strat="npm start"))
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(
        ["*tool.publishrace.strat is not a known key; did you mean start?*"]
    )


def test_a_token_that_runs_out_by_the_real_clock_is_replaced(pytester, contract):
    pytester.makepyfile(expiring=EXPIRING)
    table = (PYTHON / "publishrace.toml").read_text()
    header = "[tool.publishrace]\n"
    own = f"directory = '{PYTHON}'\nsetup = 'touch {pytester.path}/valid'\n"
    table = table.replace(header, header + own).replace(
        " --workers 2", f" --app-dir {pytester.path}"
    )
    pytester.makefile(".toml", own=table.replace("app:app", "expiring:app"))
    pytester.makeconftest("""
        import pathlib, pytest

        @pytest.fixture(autouse=True)
        def time_passes():
            yield
            pathlib.Path("valid").unlink()
    """)
    contract("own.toml", "-k", "rule_07").assert_outcomes(passed=2)
