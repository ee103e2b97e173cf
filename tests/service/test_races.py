"""Races that a table declares, `race_service`, and `publishrace race`."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from pytest_publishrace.cli import main
from tests.service.tables import SHOP, write

PAGE = Path(__file__).parents[2] / "docs" / "any-endpoint.md"
ONCE = {"sql": "SELECT count(*) FROM redemptions", "equals": 1}
ALL_COUNTED = {"sql": "SELECT left_ + (SELECT count(*) FROM redemptions) = 1 FROM coupons"}
QUICK = "-p", "no:django", "-p", "no:asyncio"
COMMAND = sys.executable, "-c", "import sys, pytest_publishrace.cli as c; sys.exit(c.main())"


def declared(way, **more):
    return {
        "name": way,
        "setup": {
            "sql": "INSERT INTO coupons VALUES ('A', 1) RETURNING code",
            "save": {"code": "row.code"},
        },
        "requests": {"request": f"POST /{way}/{{code}}-{{n}}", "times": 2},
        **more,
    }


# A race, and what its failure must say.
VERDICTS = {
    "a query fails": (declared("plain", expect=ONCE), "FROM redemptions gave 2, not 1."),
    "a condition fails": (
        declared("plain", expect=[ALL_COUNTED, {"sql": "SELECT left_ >= 0 FROM coupons"}]),
        "SELECT left_ >= 0 FROM coupons gave false, not true.",
    ),
    "statuses fail": (
        declared("plain", expect={"statuses": {"2xx": [0, 1]}}),
        "2 requests were answered 2xx, not 0 or 1. The answers: 2 of 200.",
    ),
    "no serial order ends so": (declared("plain"), "No serial order"),
    "a crash breaks it": (declared("plain", faults="crash", expect=ALL_COUNTED), "gave false"),
    "a lease runs out and the login does not": (
        declared("lease", faults=["freeze"], expect=ONCE),
        "gave 2, not 1",
    ),
    "a lock holds": (declared("locked", expect={**ONCE, "statuses": {"200": 1, "409": 1}}), None),
    "a lock is like a serial order": (declared("locked"), None),
    "a lock survives a crash": (
        declared("locked", faults=["crash"], expect={**ALL_COUNTED, "statuses": {"200": 1}}),
        None,
    ),
    "a wrong path proves nothing": (
        declared("typo", expect=ALL_COUNTED),
        "refused in every order.*\n.*POST /typo/A-. answered 404",
    ),
    "no row is no pass": (
        declared("locked", expect={"sql": "SELECT true FROM coupons WHERE code = 'B'"}),
        "gave no row, not true",
    ),
    "a number is no condition": (declared("plain", expect={"sql": "SELECT 1"}), "not a condition"),
    "two columns": (declared("plain", expect={"sql": "SELECT true, false"}), "with one column"),
    "no answer": (declared("drop"), "ConnectionError: POST /drop/A-. got no answer"),
    "a death": (declared("die"), "the service exited with status 7(?s:.*)out of memory"),
}


def test_each_declared_race_is_a_test_with_its_verdict(pytester, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(pytester.path))
    races = [{**race, "name": name} for name, (race, _) in VERDICTS.items()]
    write(pytester.path, **SHOP, races=races)
    reports = pytester.inline_run(*QUICK).getreports("pytest_runtest_logreport")
    said = {r.nodeid.partition("::")[2]: r.longreprtext for r in reports if r.when == "call"}
    assert list(said) == list(VERDICTS)
    for name, (_, words) in VERDICTS.items():
        assert re.search(words or r"\A\Z", said[name]), name


def test_a_failure_has_a_timeline_and_its_command_replays_it(pytester, run, monkeypatch):
    monkeypatch.setenv("CUSTOMER", "token-for-tests")
    requests = {"request": "POST /mutex/{env.CUSTOMER}", "times": 2}
    race = declared("mutex", requests=requests, expect=ONCE)
    write(pytester.path, **SHOP, instances=2, races=race)
    result = run()
    result.stdout.fnmatch_lines(["*$1 = '[*][*][*]'*"])
    assert "token-for" not in result.stdout.str()
    result.stdout.fnmatch_lines(["Race found*", "*request 1*request 2*", "*UPDATE coupons*"])
    command = re.search(r"^  pytest (.*)", result.stdout.str(), re.M)[1]
    run(*shlex.split(command)).stdout.fnmatch_lines(["*gave 2, not 1*", "*1 failed*"])


@pytest.mark.parametrize(
    ("file", "arguments", "count"),
    [
        ("publishrace.toml", "", 1),
        ("pyproject.toml", "", 1),
        ("other.toml", "", 0),
        ("other.toml", "other.toml", 1),
        ("other.toml", "--publishrace-target=other.toml", 1),
        ("publishrace.toml", "--publishrace-target=publishrace.toml", 1),
        ("publishrace.toml", "--publishrace-target=publishrace.toml publishrace.toml::plain", 1),
        ("publishrace.toml", "-k 'not explore'", 0),
    ],
)
def test_a_race_is_collected_once(pytester, file, arguments, count):
    write(pytester.path, **SHOP, races=declared("plain")).rename(file)
    result = pytester.runpytest(*QUICK, "--collect-only", "-q", *shlex.split(arguments))
    assert [line for line in result.outlines if "::" in line] == [f"{file}::plain"] * count


@pytest.mark.parametrize(
    ("changes", "meant"),
    [({"races": declared("plain", expcet=ONCE)}, "expect"), ({"race": declared("plain")}, "races")],
)
def test_a_mistake_in_a_race_fails_the_collection(pytester, changes, meant):
    write(pytester.path, **SHOP, **changes)
    result = pytester.runpytest(*QUICK)
    result.stdout.fnmatch_lines([f"*is not a known key; did you mean {meant}?*"])
    assert result.ret == pytest.ExitCode.INTERRUPTED


def test_race_service_serves_a_users_own_races(pytester, run):
    write(pytester.path, **SHOP, instances=2)
    pytester.makepyfile(
        **{
            "sub/test_own": """
            import pytest

            @pytest.mark.parametrize("way", ["locked", "mutex"])
            def test_coupon(race, race_db, race_service, way):
                race_db.execute("INSERT INTO coupons VALUES ('A', 1)")
                race.explore([lambda: race_service.client.post(f"/{way}").status_code] * 2,
                             check=lambda run: sorted(run.results) == [200, 409])

            def test_fakes(race_service, orchestrator, inbox_lease, mail_server):
                assert race_service.values["orchestrator_url"] == orchestrator.url
                assert race_service.values["smtp_port"] == mail_server.port
                assert [c.get("/").url.port for c in race_service.clients] == [
                    race_service.client.get("/").url.port for _ in race_service.urls]
            """
        }
    )
    result = run()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*application log*", "*instance 2*", "FAILED *[[]mutex[]]*"])


def test_the_command_names_what_is_missing(pytester, capsys):
    assert main(["race"]) == 2
    write(pytester.path, **SHOP)
    assert main(["race"]) == 2
    write(pytester.path, **SHOP, races=declared("plain"))
    assert main(["race", "plian"]) == 2
    said = capsys.readouterr().err
    assert re.search(r"(?s)no publishrace.toml.*has no \[\[tool.*did you mean plain", said)


def test_the_page_leads_to_a_failing_race_and_to_its_fix(pytester, run, node_folder):
    blocks = dict(re.findall(r"(?s)```\w+\n(?://|--|#) (\S+\.\w+)\n(.*?)```", PAGE.read_text()))
    test = blocks.pop("test_coupon.py")
    for name, text in blocks.items():
        (pytester.path / name).write_text(text)
    (pytester.path / "node_modules").symlink_to(node_folder / "node_modules")
    pytester.makeini("[pytest]\naddopts = --no-such-option")
    pytester.makeconftest("1 / 0")

    failed = pytester.run(*COMMAND, "race")
    assert failed.ret == 1
    shown = re.search(r"(?s)```text\n(.*?)```", PAGE.read_text())[1]
    for line in re.findall(r"(?m)^(?:Race found|.* gave |  publishrace race).*?(?==|$)", shown):
        assert line in failed.stdout.str()
    replay = re.search(r"^  publishrace (race .*)", failed.stdout.str(), re.M)[1].split()
    assert pytester.run(*COMMAND, *replay).ret == 1

    old, new = re.search(r"(?m)^-(.*)\n\+(.*)", PAGE.read_text().partition("```diff")[2]).groups()
    (pytester.path / "server.mjs").write_text(blocks["server.mjs"].replace(old, new))
    pytester.makepyfile(test_coupon=test)
    result = run("--noconftest", "-o", "addopts=", "-p", "xdist", "-n2")
    result.assert_outcomes(passed=2)
