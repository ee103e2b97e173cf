import os
import subprocess
import sys

import pytest

from pytest_publishrace.postgres.servers.choice import open_server
from tests.servers.helpers import processes_in, query, value, wait_until
from tests.servers.victim import Victim, alive


@pytest.mark.parametrize("way", ["ctrl-c", "kill", "worker crash"])
def test_nothing_is_left_though_a_backend_was_paused(way, tmp_path, datadir):
    victim = Victim(tmp_path, way)
    victim.wait_for("ready")
    assert processes_in(datadir)
    family = victim.end()
    wait_until(lambda: not alive(family) and not os.listdir(datadir))


@pytest.mark.parametrize("way", ["timeout signal", "timeout thread"])
def test_nothing_is_left_after_a_timeout(way, tmp_path, datadir):
    Victim(tmp_path, way, timeout=0.6).end()
    assert "Timeout" in (tmp_path / "output").read_text()
    wait_until(lambda: not processes_in(datadir) and not os.listdir(datadir))


def test_next_run_sweeps_the_dead_and_spares_the_living(tmp_path, datadir):
    (datadir / "publishrace-pg-notes").mkdir()
    with open_server() as neighbour, neighbour.database() as address:
        spared = set(os.listdir(datadir))
        victim = Victim(tmp_path, "kill with janitor")
        victim.wait_for("ready")
        family = victim.end()
        assert alive(family)
        with open_server():
            assert not alive(family)
        assert set(os.listdir(datadir)) == spared
        assert value(address, "SELECT 1") == 1


def test_killed_run_leaves_no_database_on_a_given_server(tmp_path, given):
    victim = Victim(tmp_path, "kill", environment={"PUBLISHRACE_DSN": given.dsn})
    victim.wait_for("ready")
    assert given.databases()
    victim.end()
    wait_until(lambda: not given.databases())


def test_next_run_drops_only_the_databases_of_the_dead(tmp_path, given):
    query(given.address, "CREATE DATABASE publishrace_app_1 OWNER tester")
    with open_server(given.settings) as neighbour, neighbour.database() as address:
        victim = Victim(tmp_path, "kill with janitor", environment={"PUBLISHRACE_DSN": given.dsn})
        victim.wait_for("ready")
        victim.end()
        runs = "SELECT count(DISTINCT application_name) FROM pg_stat_activity"
        runs += " WHERE usename = 'tester' AND application_name <> ''"
        wait_until(lambda: value(given.address, runs) == 1)
        assert len(given.databases()) == 3
        with open_server(given.settings) as third, third.database() as own:
            assert given.databases() == {"publishrace_app_1", address.dbname, own.dbname}
    query(given.address, "DROP DATABASE publishrace_app_1")


def test_forked_child_does_not_keep_the_server_alive(datadir):
    script = """if True:
        import os, signal, sys
        from pytest_publishrace.postgres.servers.choice import open_server
        with open_server():
            if os.fork() == 0:
                sys.stdin.read()
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as parent:
        assert parent.wait(60) == -9
        wait_until(lambda: not processes_in(datadir) and not os.listdir(datadir))
