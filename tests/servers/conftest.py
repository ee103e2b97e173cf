import os

import pytest

from pytest_publishrace.postgres.servers.binaries import NotInstalled, find_binaries
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.settings import Settings
from tests.servers.helpers import GivenServer, short_folder

CACHE_HOME = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


@pytest.fixture(scope="package", autouse=True)
def binaries():
    try:
        return find_binaries(Settings.read().bindir)
    except NotInstalled:
        pytest.skip("these tests start servers from local binaries")


@pytest.fixture(autouse=True)
def _environment(monkeypatch, binaries):
    for name in Settings._fields:
        monkeypatch.delenv(f"PUBLISHRACE_{name.upper()}", raising=False)
    monkeypatch.setenv("PUBLISHRACE_BINDIR", str(binaries.folder))
    monkeypatch.setenv("XDG_CACHE_HOME", CACHE_HOME)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_publishrace.plugin")


@pytest.fixture
def datadir(monkeypatch):
    """Where this test's servers live, apart from all others on the machine."""
    with short_folder() as folder:
        monkeypatch.setenv("PUBLISHRACE_DATADIR", str(folder))
        yield folder


@pytest.fixture(scope="module")
def server(binaries):
    with open_server(Settings(bindir=str(binaries.folder))) as server:
        yield server


@pytest.fixture
def given(server):
    with server.database() as address:
        yield GivenServer(address)
