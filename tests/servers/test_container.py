import os
from dataclasses import replace

import psycopg
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.servers import binaries as finding
from pytest_publishrace.postgres.servers import dumps
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.settings import Settings
from tests.servers.engine import IMAGE, can_run, running_engine
from tests.servers.helpers import query, value, wait_until
from tests.servers.test_databases import migration
from tests.servers.victim import Victim

pytestmark = pytest.mark.skipif(not can_run(), reason="needs root, podman, runc and slirp4netns")


@pytest.fixture(scope="module")
def shared_engine(binaries):
    with running_engine(binaries.folder) as engine:
        yield engine


@pytest.fixture
def engine(shared_engine, monkeypatch, datadir):
    for name, text in shared_engine.environment.items():
        monkeypatch.setenv(name, text)
    yield shared_engine
    assert not shared_engine.containers()
    assert not os.listdir(datadir)


def test_without_binaries_a_container_serves_on_loopback_with_a_password(engine, monkeypatch):
    monkeypatch.delenv("PUBLISHRACE_POSTGRES")
    monkeypatch.delenv("PUBLISHRACE_BINDIR")
    monkeypatch.setattr(finding, "_candidates", list)
    migrate = migration("CREATE TABLE t ()")
    with open_server() as server, server.database(migrate) as address:
        assert IMAGE in server.description
        assert not address.ours
        assert value(address, "SELECT count(*) FROM t") == 0
        assert value(address, "SHOW max_connections") == "600"
        [container] = engine.containers()
        assert container.endswith(f" 127.0.0.1:{address.port}->5432/tcp")
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            query(replace(address, password="wrong"), "SELECT 1")
        script = dumps.dump(server.client, f"postgresql:///{address.dbname}")
        with server.database() as empty:
            dumps.load(server.client, f"postgresql:///{empty.dbname}", script)
            assert value(empty, "SELECT count(*) FROM t") == 0
            with pytest.raises(PublishraceError, match='"t" already exists'):
                dumps.load(server.client, f"postgresql:///{empty.dbname}", script)
        # It can also play a user's server on TCP, which no local server of ours does.
        dsn = f"postgres://postgres:{address.password}@localhost:{address.port}"
        with open_server(Settings(dsn)) as given, given.database(migrate) as copy:
            assert value(copy, "SELECT count(*) FROM t") == 0


def test_failed_start_shows_the_log(engine, monkeypatch):
    monkeypatch.setenv("PUBLISHRACE_CONF", "no_such_parameter = 1")
    with pytest.raises(PublishraceError, match="no_such_parameter"), open_server():
        pass


def test_killed_run_leaves_no_container(engine, tmp_path, datadir):
    victim = Victim(tmp_path, "kill")
    victim.wait_for("ready")
    assert engine.containers()
    victim.end()
    wait_until(lambda: not os.listdir(datadir))
