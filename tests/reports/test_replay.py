"""The command at the end of a failure, pasted into a shell."""

import pytest

from tests.reports.conftest import PLUGIN, SALES, WORKERS, commands

AWKWARD_NAMES = """
    import pytest

    @pytest.mark.xdist_group("till")
    class TestTill:
        @pytest.mark.parametrize("label", ["it's a::b [$HOME] é", "other"])
        def test_sales(self, race, shop, label):
            race.explore([shop.sell] * 2, shop.check if label != "other" else lambda run: None)
"""


def assert_repeats(project, command):
    again = project.paste(command)
    again.assert_outcomes(failed=1)
    assert commands(again) == [command]
    return again


def test_from_another_folder_with_an_awkward_id_under_xdist(project, monkeypatch):
    project.write(**{"my tests/deep/test_till": AWKWARD_NAMES})
    monkeypatch.chdir(project.pytester.mkdir("elsewhere"))
    first = project.run("../my tests", *WORKERS, "--dist=loadgroup")
    first.assert_outcomes(failed=1, passed=1)
    (command,) = commands(first)
    assert_repeats(project, command)


def test_a_contract_check(project):
    first = project.run(
        "--publishrace-target", "legacy", "--publishrace-publishers=2", "-k", "rule_02 and explore"
    )
    (command,) = commands(first)
    assert_repeats(project, command).stdout.fnmatch_lines(["Rule 2 is broken*"])


def test_it_keeps_what_imports_need_and_leaves_the_contract_out(project, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    project.pytester.makeini("[pytest]\npublishrace_target = legacy")
    project.write(settings="", **{"tests/test_sales": "    import settings\n" + SALES})
    (project.path / "conftest.py").rename(project.path / "tests/conftest.py")
    (command,) = commands(project.paste(["python", "-m", "pytest", *PLUGIN, "-k", "test_sales"]))
    assert command.startswith("python -m pytest ")
    assert_repeats(project, command)


def test_before_and_after_a_fix(project, monkeypatch):
    project.write(test_sales=SALES)
    (command,) = commands(project.run())
    assert_repeats(project, command).stdout.fnmatch_lines(["<1 checks>"])

    monkeypatch.setenv("FIX", "lock")
    locked = project.paste(command)
    locked.assert_outcomes(passed=1)
    locked.stdout.fnmatch_lines(
        ["*: replayed and passed: the order now blocks at step 2, where B's SELECT*held by A*"]
    )


@pytest.mark.parametrize(
    ("schedule", "note"),
    [
        ("v1.2.a9b9.0000", "the schedule v1.2.a9b9.0000 no longer fits the code"),
        ("v1.3.a2b4c4a2.0000", "the schedule v1.3.a2b4c4a2.0000 *not fit*"),
    ],
)
def test_a_misfit_says_so_and_explores(project, monkeypatch, schedule, note):
    monkeypatch.setenv("FIX", "atomic")
    project.write(test_sales=SALES)
    result = project.run(f"--publishrace-replay={schedule}")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"*test_sales: every order tried*; {note}*"])


def test_a_misfit_says_so_when_exploring_then_fails(project):
    project.write(test_sales=SALES)
    result = project.run("--publishrace-replay=v1.2.a9b9.0000")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Note: the schedule v1.2.a9b9.0000 no longer fits*"])


def test_a_garbled_schedule_is_a_usage_error(project):
    project.write(test_sales=SALES)
    result = project.run("--publishrace-replay=v1.2.a2b")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--publishrace-replay: 'v1.2.a2b' is not a schedule*"])


def test_the_last_failing_order_is_tried_first(project):
    project.write(
        test_sales="""
        def test_sales(race, shop):
            def check(run):
                if not shop.checks:
                    print("first order:", *(step.actor for step in run.steps))
                shop.check(run)

            race.explore([shop.sell] * 2, check)
        """
    )
    first, second = project.run(), project.run()
    first.stdout.fnmatch_lines(["first order: A A A B B B"])
    second.stdout.fnmatch_lines(["first order: A B B B A A"])
    assert commands(second) == commands(first)
