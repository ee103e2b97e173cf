import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import psycopg
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.servers import programs
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.cluster import FIRST_PASSWORD
from pytest_publishrace.postgres.servers.settings import Settings
from tests.servers.helpers import processes_in, query, value


def postmaster(address):
    pid = Path(address.host, "data", "postmaster.pid").read_text().split()[0]
    return psutil.Process(int(pid))


def works(settings=None):
    with open_server(settings) as server, server.database() as address:
        return value(address, "SELECT lower('ÉA')") == "éa"


def test_is_private_and_needs_this_runs_password(server):
    with server.database() as address:
        assert address.ours
        assert not postmaster(address).net_connections("tcp")
        assert Path(address.host).stat().st_mode & 0o077 == 0
        for password in ("wrong", FIRST_PASSWORD):
            with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
                query(replace(address, password=password), "SELECT 1")


def test_is_gone_after_the_block(datadir):
    with open_server():
        assert processes_in(datadir)
    assert not processes_in(datadir)
    assert not os.listdir(datadir)


def test_cold_start_ignores_the_locale_and_variables_meant_for_another_server(
    monkeypatch, tmp_path
):
    hostile = {"LC_ALL": "tr_TR.ISO-8859-9", "LANGUAGE": "de", "PGDATA": tmp_path, "PGPORT": 1}
    hostile |= {"PGHOSTADDR": "127.0.0.1", "PGSSLMODE": "verify-full", "PGUSER": "other"}
    hostile |= {"PGOPTIONS": "-c default_transaction_read_only=on", "XDG_CACHE_HOME": tmp_path}
    for name, text in hostile.items():
        monkeypatch.setenv(name, str(text))
    with open_server() as server, server.database() as address:
        query(address, "CREATE TABLE t ()")
        assert value(address, "SELECT lower('ÉA')") == "éa"


def test_two_cold_starts_at_once_then_a_damaged_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(works, [None, None])) == [True, True]
    cut, *others = damaged = sorted(tmp_path.glob("publishrace/*"))
    os.truncate(cut, 1_000_000)
    for archive in others:
        # tar itself cannot see this one.
        archive.write_bytes(archive.read_bytes().replace(b"\0lower\0", b"\0lowes\0"))
    assert works()
    [rebuilt] = tmp_path.glob("publishrace/*")
    assert rebuilt not in damaged
    assert works()
    assert list(tmp_path.glob("publishrace/*")) == [rebuilt]


def test_starts_without_a_writable_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert works()


def test_conf_reaches_the_server():
    conf = "# for change capture\r\nwal_level = logical  # too\r\n\r\napp.note = 'it''s #1'\r\n"
    with open_server(Settings.read()._replace(conf=conf)) as server, server.database() as address:
        assert value(address, "SHOW wal_level") == "logical"
        assert value(address, "SHOW app.note") == "it's #1"


def test_failed_start_shows_the_log(datadir):
    with pytest.raises(PublishraceError, match=r"(?s)did not start.*no_such_library"):
        works(Settings.read()._replace(conf="shared_preload_libraries = no_such_library"))
    assert not os.listdir(datadir)


def test_server_that_dies_gives_an_error_and_leaves_nothing(datadir):
    with open_server() as server:
        with server.database() as address:
            family = [postmaster(address), *postmaster(address).children()]
        family[0].send_signal(signal.SIGQUIT)
        psutil.wait_procs(family, 30)
        with pytest.raises(PublishraceError, match="immediate shutdown"), server.database():
            pytest.fail("got a database on a dead server")
    assert not os.listdir(datadir)


def test_server_that_hangs_gives_an_error_and_leaves_nothing(datadir, monkeypatch):
    with open_server() as server:
        with server.database() as address:
            family = [postmaster(address), *postmaster(address).children()]
        for process in family:
            process.suspend()
        monkeypatch.setattr(programs, "PATIENCE", 0.2)
        with pytest.raises(PublishraceError, match="did not answer"), server.database():
            pass
    assert not processes_in(datadir)
    assert not os.listdir(datadir)


@pytest.mark.parametrize("size", ["8m", "80m"], ids=["at the start", "later"])
def test_full_disk_is_named(size, datadir):
    mount = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && "$@"']
    if not shutil.which("unshare") or subprocess.run([*mount, datadir, "true"]).returncode:
        pytest.skip("cannot mount a small file system")
    script = """if True:
        from contextlib import ExitStack
        from pytest_publishrace.postgres.servers.choice import open_server
        with open_server() as server, ExitStack() as stack:
            for _ in range(20):
                stack.enter_context(server.database())
    """
    command = [*mount, datadir, sys.executable, "-c", script]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "No space" in run.stderr.rpartition("PublishraceError: ")[2]
    assert "PublishraceError: " in run.stderr
    assert not processes_in(datadir)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's server runs as another user")
def test_root_can_use_a_folder_that_is_closed_to_others(datadir):
    datadir.chmod(0o700)
    with open_server() as server, server.database() as address:
        assert postmaster(address).uids().effective != 0
