"""The marker, end to end on Postgres."""

import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tests.reports.conftest import WORKERS, commands

ORDERS = """
    import os

    import pytest

    def explore(race, race_db, shop, name):
        def sell():
            with shop.pool.connection() as conn:
                (sold,) = conn.execute("SELECT sold FROM stock").fetchone()
                conn.commit()
                conn.execute("UPDATE stock SET sold = %s", [2 * sold + 1])
            return sold

        def note(run):
            (sold,) = race_db.execute("SELECT sold FROM stock").fetchone()
            with open(os.path.join(os.environ["NOTES"], name), "a") as file:
                print(*run.results, sold, file=file)

        (server,) = race_db.execute("SELECT pg_postmaster_start_time()").fetchone()
        with open(os.path.join(os.environ["NOTES"], "servers"), "a") as file:
            print(server, file=file)
        race.explore([lambda: sell(), lambda: sell(), lambda: sell()], note)

    def test_whole(race, race_db, shop):
        explore(race, race_db, shop, "whole")

    @pytest.mark.publishrace_shards(2)
    def test_split(race, race_db, shop):
        explore(race, race_db, shop, "split")
"""
ADDED_UP = "test_shop.py::test_split: every order tried, in * runs over 2 shards"


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path))
    return lambda name: (tmp_path / name).read_text().splitlines()


def test_workers_reach_the_outcomes_of_the_whole_search(project, notes):
    project.write(test_shop=ORDERS)
    result = project.run(*WORKERS)
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines([ADDED_UP.replace("*", str(len(notes("split"))))])
    assert set(notes("split")) == set(notes("whole"))
    assert len(notes("split")) < 1.7 * len(notes("whole"))


@contextmanager
def other_host(folder):
    """As docs/sharding.md starts it, on a port of its own."""
    command = [sys.executable, "-um", "execnet.script.socketserver", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            (port,) = re.findall(r"'127.0.0.1', (\d+)", server.stdout.readline())
            yield f"--tx=socket=127.0.0.1:{port}//chdir={folder}"
        finally:
            server.terminate()


def test_remote_workers_each_have_a_postgres(project, notes):
    project.write(test_shop=ORDERS)
    with ExitStack() as hosts:
        gateways = [hosts.enter_context(other_host(project.path)) for _ in range(2)]
        result = project.run("-p", "xdist", "--dist=load", *gateways, "-k", "split")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines([ADDED_UP])
    assert len(set(notes("servers"))) == 2


def test_a_deep_race_fails_its_owner_alone_and_is_replayed(project):
    project.write(
        test_shop="""
        import pytest

        @pytest.mark.publishrace_shards(3)
        def test_split(race, race_db, shop):
            def read(conn):
                return conn.execute("SELECT sold FROM stock").fetchone()[0]

            def watch():
                with shop.pool.connection() as conn:
                    return [read(conn) for _ in range(3)]

            def sell_four():
                for _ in range(4):
                    shop.sell()

            def check(run):
                assert run.results[0] != [1, 2, 4]

            race.explore([watch, sell_four], check)
        """
    )
    result = project.run()
    result.assert_outcomes(failed=1, passed=2)
    result.stdout.fnmatch_lines(["*test_split: INCOMPLETE: only 2 of 3 shards ran and passed*"])
    (command,) = commands(result)
    replayed = project.paste(command)
    replayed.assert_outcomes(failed=1)
    replayed.stdout.fnmatch_lines(["*assert [[]1, 2, 4] != [[]1, 2, 4]*"])


def test_no_search_is_called_complete_without_all_its_shards(project):
    project.write(
        test_shop="""
        import os

        import pytest

        pytestmark = pytest.mark.publishrace_shards(2)

        @pytest.mark.parametrize("fate", ["fine", "deselected", "skipped", "crashed", "differs"])
        def test_split(request, race, shop, fate):
            second = "shard2" in request.node.name
            if second and fate == "skipped":
                pytest.skip()

            def check(run):
                if second and fate == "crashed":
                    os._exit(1)

            def sell_twice():
                shop.sell()
                shop.sell()

            other = sell_twice if second and fate == "differs" else shop.sell
            race.explore([shop.sell, other], check)
        """
    )
    result = project.run("-p", "xdist", "-n1", "-k", "not (deselected and shard2)")
    result.assert_outcomes(passed=7, skipped=1, failed=1)
    said = dict(
        re.findall(r"(?m)^test_shop.py::test_split\[(\w+)\]: (.*), in ", str(result.stdout))
    )
    assert said == {
        "fine": "every order tried",
        "differs": "INCOMPLETE: the 2 shards saw the application differently",
        **dict.fromkeys(
            ["deselected", "skipped", "crashed"], "INCOMPLETE: only 1 of 2 shards ran and passed"
        ),
    }
    assert project.run("-k", "differs").ret == pytest.ExitCode.TESTS_FAILED


def test_a_replay_that_does_not_fit_never_passes_one_shard_off_as_the_search(project, notes):
    project.write(test_shop=ORDERS)
    result = project.run("-k", "shard1", "--publishrace-replay=v1.2.a2b4a2.9f3c")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*test_split: INCOMPLETE: only 1 of 2 shards*"])


def test_a_budget_is_each_shards_own_and_the_least_is_claimed(project):
    project.write(
        test_shop="""
        import pytest

        @pytest.mark.publishrace_shards(count=2)
        def test_split(race, shop):
            assert not race.explore([shop.sell] * 4, lambda run: None, budget=40).complete
        """
    )
    result = project.run()
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(
        ["*: every order with up to ? forced switch* in 80 runs over 2 sh*"]
    )


@pytest.mark.parametrize("count", ["", "0", "257", "'2'"])
def test_a_bad_count_is_refused(pytester, count):
    pytester.makepyfile(
        f"import pytest\n@pytest.mark.publishrace_shards({count})\ndef test_it(race): pass"
    )
    result = pytester.runpytest("-p", "no:django", "-p", "no:asyncio")
    assert result.ret != 0
    assert "takes a count from 1 to 256" in f"{result.stdout}{result.stderr}"
