import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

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
