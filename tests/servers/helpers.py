import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg

from pytest_publishrace.postgres.servers.settings import Settings

PASSWORD = "s3cr3t/of the@role"


def query(address, statement):
    with psycopg.connect(**address.keywords(), autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def value(address, statement):
    [[only]] = query(address, statement)
    return only


def doctor(*arguments):
    command = [Path(sys.executable).with_name("publishrace"), "doctor", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@contextmanager
def short_folder(parent="/dev/shm"):
    folder = Path(tempfile.mkdtemp(dir=parent if Path(parent).is_dir() else "/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def processes_in(datadir):
    """The live processes that work in the folder, whatever they are called."""
    found = psutil.process_iter(["cwd", "status"])
    return [
        process
        for process in found
        if (process.info["cwd"] or "").startswith(str(datadir.resolve()))
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


class GivenServer:
    """Plays a server that a user names, with a role that is no superuser."""

    def __init__(self, address):
        self.address = address
        query(address, f"CREATE ROLE tester LOGIN CREATEDB PASSWORD '{PASSWORD}'")
        self.dsn = (
            f"postgresql://tester:{quote(PASSWORD, safe='')}@/{address.dbname}"
            f"?host={address.host}&port={address.port}"
        )
        self.settings = Settings(dsn=self.dsn)

    def databases(self):
        owned = "SELECT datname FROM pg_database WHERE datdba = 'tester'::regrole"
        return {name for [name] in query(self.address, owned)}
