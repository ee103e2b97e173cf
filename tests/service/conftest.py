import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pytest
from filelock import FileLock

from pytest_publishrace.contract import Settings
from pytest_publishrace.contract.http import load_target
from tests.service.tables import write

SERVICES = Path(__file__).parents[2] / "fixtures" / "services"


@pytest.fixture(scope="session")
def node_folder():
    """The Drizzle service, installed and built. Other tests borrow its packages."""
    if not shutil.which("npm"):
        pytest.skip("needs Node.js and npm")
    folder = SERVICES / "drizzle"
    with FileLock(folder / "node_modules" / ".installing"):
        if not (folder / "node_modules" / ".package-lock.json").exists():
            subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=folder, check=True)
        built = folder / "dist" / "server.js"
        newest = max(source.stat().st_mtime for source in (folder / "src").iterdir())
        if not built.exists() or built.stat().st_mtime < newest:
            subprocess.run(["npm", "run", "--silent", "build"], cwd=folder, check=True)
    return folder


@pytest.fixture
def address(_publishrace_address):
    return _publishrace_address


@pytest.fixture
def database_url(address):
    place = f"{quote(address.host, safe='')}:{address.port}/{address.dbname}"
    return f"postgresql://{address.user}:{quote(address.password, safe='')}@{place}"


@pytest.fixture
def start(tmp_path, database_url, request, monkeypatch):
    """Starts the parrot, with changes to its table."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # for the logs that are kept

    def start(**changes):
        target = load_target(write(tmp_path, **changes))
        request.addfinalizer(target.stop)
        target.start(Settings(database_url, "http://127.0.0.1:1", 0.05, 300.0, 9.0, "localhost", 1))
        return target

    return start


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs pytest in a process of its own, with no other plugin to load."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return partial(pytester.runpytest_subprocess, "-p", "publishrace")
