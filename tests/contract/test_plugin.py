"""The contract as a user runs it."""

import re
from xml.etree import ElementTree

import pytest

from pytest_publishrace.contract.checks import all_cases

QUICK = ("-p", "no:django", "-p", "no:asyncio", "--publishrace-rounds=2")
MINIMAL = """
    from pytest_publishrace.contract.builtin import Reference

    class Minimal(Reference):
        publish_as_workspace = publish_as_agent = failure_subject = None
        skip = {11: "apps go down on purpose"}

        def log(self):
            return "a line of the log"

    class Careless(Minimal):
        def publish(self, project, slug):
            return "ok"

    class Dead(Minimal):
        starts = 0

        def start(self, settings):
            self.starts += 1
            raise RuntimeError(f"start {self.starts} failed")
"""


def test_the_reference_passes_on_two_workers_and_each_search_says_explore(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = *QUICK, "-p", "publishrace", "--publishrace-target=reference"
    result = pytester.runpytest_subprocess(*options, "-p", "xdist", "-n2", "-v")
    result.assert_outcomes(passed=len(all_cases()) - 2, skipped=2)  # Here it need not poll.
    searched = re.findall(r"(?m)^(publishrace-contract::\S+): every order", result.stdout.str())
    chosen = pytester.runpytest(*options, "--collect-only", "-q", "-k", "explore").outlines
    assert set(searched) == {line for line in chosen if "::" in line} != set()


def test_legacy_fails_the_rules_that_it_breaks(pytester):
    result = pytester.runpytest(
        *QUICK, "--publishrace-target=legacy", "-k", "not burst and not model", "--junitxml=out.xml"
    )
    failed = {
        case.find("*/property[@name='publishrace_rule']").get("value")
        for case in ElementTree.parse(pytester.path / "out.xml").iter("testcase")
        if case.find("failure") is not None
    }
    assert sorted(map(int, failed)) == [1, 2, 3, 4, 6, 7, 8, 9, 10, 13, 14, 16]
    result.stdout.fnmatch_lines(
        ["Rule 2 is broken: *", "*asked for 3 deploys, not 1*", "*UPDATE*", "Usual cause: *"]
    )


def test_without_a_target_there_are_only_fixtures(pytester):
    assert pytester.runpytest(*QUICK).ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_an_ini_target_runs_beside_the_users_tests_and_skips_with_reasons(pytester, monkeypatch):
    pytester.makeini("[pytest]\npublishrace_target = mine:Minimal\npython_functions = check_*")
    pytester.makepyfile(mine=MINIMAL, **{"sub/test_own": "def check_own(): pass"})
    monkeypatch.chdir("sub")
    result = pytester.runpytest(*QUICK, "-rs", "-k", "check_own or rule_07 or rule_11 or rule_14")
    result.assert_outcomes(passed=3, skipped=4)
    result.stdout.fnmatch_lines_random(["*apps go down on purpose", "*optional `publish_as_agent`"])


def test_a_test_id_runs_that_check_alone_with_the_given_crowd(pytester):
    pytester.makepyfile(test_own="def test_own(): pass")
    name = "publishrace-contract::test_rule_02_republishes_deploy_once[burst]"
    result = pytester.runpytest(
        *QUICK, "--publishrace-target=legacy", "--publishrace-publishers=6", name
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*6 simultaneous publishes asked for 6 deploys*"])


def test_a_failed_start_is_tried_once_and_shows_the_log(pytester):
    pytester.makepyfile(mine=MINIMAL)
    result = pytester.runpytest(*QUICK, "--publishrace-target=mine:Dead", "-k", "rule_07")
    result.assert_outcomes(failed=2)
    assert set(re.findall(r"start \d failed", result.stdout.str())) == {"start 1 failed"}
    result.stdout.fnmatch_lines(["a line of the log"])


def test_a_mistake_in_the_target_is_no_verdict_on_the_application(pytester):
    pytester.makepyfile(mine=MINIMAL)
    result = pytester.runpytest(*QUICK, "--publishrace-target=mine:Careless", "-k", "rule_01")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["Rule 1 could not be checked: *returned 'ok', not Answer"])
    result.stdout.no_fnmatch_line("*is broken*")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--publishrace-target=referense", "give reference, legacy, module:name"),
        ("--publishrace-target=nowhere:Target", "cannot import nowhere"),
        ("--publishrace-target=faulty:Target", "ZeroDivisionError"),
        ("--publishrace-target=json:Target", "has no 'Target'"),
        ("--publishrace-target=json:JSONDecoder", "has no method start, stop"),
        ("--publishrace-target=json:loads", "without arguments"),
        ("--publishrace-target=absent.toml", "absent.toml"),
        ("--publishrace-publishers=1", "from 2 to 256"),
        ("--publishrace-target=reference publishrace-contract::test_x", "not found"),
        ("publishrace-contract", "needs --publishrace-target"),
    ],
)
def test_a_bad_option_is_a_usage_error(pytester, arguments, words):
    pytester.makepyfile(faulty="1 / 0")
    result = pytester.runpytest(*QUICK, *arguments.split())
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert words in result.stderr.str()


def test_the_documented_target_passes(pytester, pytestconfig):
    page = (pytestconfig.rootpath / "docs/contract.md").read_text()
    pytester.makepyfile(my_target=re.search(r"```python\n(.*?)```", page, re.S)[1])
    chosen = "rule_03 and burst or rule_05 or rule_15"
    result = pytester.runpytest(*QUICK, "--publishrace-target=my_target:Shop", "-k", chosen)
    result.assert_outcomes(passed=9, skipped=1)
