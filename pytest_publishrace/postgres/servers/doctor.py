"""`publishrace doctor`: says which Postgres would be used, and proves that it works."""

import argparse
import time
from collections.abc import Sequence
from contextlib import closing

import pytest

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.servers.admin import Admin
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.settings import Settings

_FACTS = """SELECT current_user, current_setting('is_superuser'),
    current_setting('max_connections')"""


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="publishrace doctor",
        description="Start Postgres as pytest would in this folder, use a database, and clean up.",
    )
    for name in Settings._fields:
        parser.add_argument(f"--publishrace-{name}", metavar=name.upper(), help="as for pytest")
    parser.parse_args(argv)
    settings = _settings_as_pytest_reads_them(argv)
    began = time.monotonic()
    with open_server(settings) as server:
        print(f"server     {server.description}", flush=True)
        with server.database() as address:
            print(f"database   created, {time.monotonic() - began:.2f} s after the start")
            _examine(address)
    print("clean-up   done")
    return 0


def _examine(address: Address) -> None:
    with closing(Admin(address)) as admin:
        admin.run("CREATE TABLE public.publishrace_doctor AS SELECT 1 AS one")
        [[role, superuser, connections]] = admin.run(_FACTS)
    print(f"role       {role}, {'a' if superuser == 'on' else 'not a'} superuser")
    print(f"limit      {connections} connections")


def _settings_as_pytest_reads_them(argv: Sequence[str]) -> Settings:
    """pytest alone knows which ini file counts, and what its addopts add."""
    found: list[Settings] = []

    class Reader:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> int:
            found.append(Settings.read(config))
            return 0

    quiet = ["-W", "ignore::pytest.PytestAssertRewriteWarning"]
    pytest.main(["-p", "publishrace", *quiet, *argv], plugins=[Reader()])
    if not found:
        raise PublishraceError("pytest cannot read its configuration in this folder.")
    return found[0]
