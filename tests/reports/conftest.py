import os
import re
import sys
from pathlib import Path

import pytest

SHOP = '''
import os

import pytest
from psycopg_pool import ConnectionPool


class Shop:
    """A lost update. FIX in the environment cures it, with a lock or with one statement."""

    def __init__(self, race_db, pool):
        self.race_db, self.pool, self.checks = race_db, pool, 0

    def sell(self):
        fix = os.environ.get("FIX")
        with self.pool.connection() as conn:
            if fix == "atomic":
                conn.execute("UPDATE stock SET sold = sold + 1")
                return
            lock = " FOR UPDATE" if fix == "lock" else ""
            (sold,) = conn.execute("SELECT sold FROM stock" + lock).fetchone()
            conn.execute("UPDATE stock SET sold = %s", [sold + 1])

    def check(self, run):
        self.checks += 1
        (sold,) = self.race_db.execute("SELECT sold FROM stock").fetchone()
        sales = len(run.results)
        assert sold == sales


@pytest.fixture
def shop(race_db):
    race_db.execute("CREATE TABLE stock (sold int); INSERT INTO stock VALUES (0)")
    with ConnectionPool(race_db.dsn, min_size=4) as pool:
        pool.wait()
        yield Shop(race_db, pool)
'''
SALES = """
    def test_sales(race, shop):
        try:
            race.explore([shop.sell] * 2, shop.check)
        finally:
            print(f"<{shop.checks} checks>")
"""
PLUGIN = ("-p", "publishrace")
WORKERS = ("-p", "xdist", "-n2")


class Project:
    """A user's repository. Only the plugins that are named are loaded, which is quicker."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        pytester.makeconftest(SHOP)
        pytester.makeini("[pytest]")

    def write(self, **files):
        self.pytester.makepyfile(**files)

    def run(self, *args):
        return self.paste(["pytest", *PLUGIN, *args])

    def paste(self, command):
        words = ["sh", "-c", command] if isinstance(command, str) else command
        return self.pytester.run(*words, timeout=120)


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in ("CI", "BUILD_NUMBER"):  # there pytest prints each failure twice
        monkeypatch.delenv(name, raising=False)
    return Project(pytester)


def commands(result):
    return re.findall(r"Replay this order:\n(?:E)? +(.+)", result.stdout.str())
