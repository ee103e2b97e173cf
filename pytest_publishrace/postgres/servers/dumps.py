"""Turns a database into an SQL script and back, with pg_dump and psql."""

import os
import re
import subprocess
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.servers.binaries import find_client

Client = Callable[[list[str], str, bytes], bytes]
"""Runs a client program on the database at a DSN, with this input, and returns its output."""

# A newer pg_dump sets what an older server does not know. An extension that came with template1
# may have another owner, and has its comment already.
_NEEDLESS = re.compile(
    rb"^SET transaction_timeout = 0;$|(?<=--\n\n)COMMENT ON EXTENSION .*;$", re.M
)


class ClientFailed(PublishraceError):
    def __init__(self, program: str, output: bytes):
        super().__init__(f"{program} failed: {output.decode(errors='replace').strip()}")


def dump(client: Client, dsn: str) -> bytes:
    return _NEEDLESS.sub(b"", client(["pg_dump", "--encoding=UTF8"], dsn, b""))


def load(client: Client, dsn: str, script: bytes) -> None:
    """All or nothing. It only adds to the database."""
    options = ["--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1"]
    client(["psql", *options, "--file=-"], dsn, script)


def on_this_machine(bindir: str, major: int) -> Client:
    """For a server of this major version."""

    def run(command: list[str], dsn: str, script: bytes) -> bytes:
        program, url = find_client(bindir, major) / command[0], urlsplit(dsn)
        # The password stays off the command line, which other users can read.
        place = f"postgresql://{url.username}@{url.hostname}:{url.port}{url.path}"
        environment = {name: text for name, text in os.environ.items() if name[:2] != "PG"}
        done = subprocess.run(
            [program, *command[1:], "--no-password", f"--dbname={place}"],
            input=script,
            capture_output=True,
            env=environment | {"PGPASSWORD": unquote(url.password or "")},
        )
        if done.returncode:
            raise ClientFailed(command[0], done.stderr)
        return done.stdout

    return run
