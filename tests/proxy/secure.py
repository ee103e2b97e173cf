"""A user's server that requires TLS over TCP and has a role for each way to log in."""

import os
import socket
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import trustme

from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.passwords import cheap_verifier
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.cluster import FIRST_PASSWORD, make_cluster
from pytest_publishrace.postgres.servers.programs import Programs
from pytest_publishrace.postgres.servers.settings import Settings
from tests.servers.helpers import short_folder, wait_until

PASSWORD = "the user's pass/word"
ODD_PASSWORDS = {"mapped": "ﬁne\u00a0pass\u00adword", "unmapped": "ﬁne\tpassword"}
_RULES = """
local all postgres password
local all peered peer map=us
hostssl all trusted 127.0.0.1/32 trust
hostssl all certified 127.0.0.1/32 cert
hostssl all clear 127.0.0.1/32 password
hostssl all all 127.0.0.1/32 md5
"""


@dataclass
class SecureServer:
    folder: Path
    port: int
    authority: trustme.CA

    @contextmanager
    def database(self, user, **given):
        """What the `race_db` fixture is for someone with this DSN."""
        keywords = {
            "host": "localhost",
            "hostaddr": "127.0.0.1",
            "port": self.port,
            "dbname": "postgres",
            "sslmode": "verify-full",
            "sslrootcert": self.folder / "root.pem",
        }
        dsn = psycopg.conninfo.make_conninfo(**{**keywords, "user": user, **given})
        with (
            open_server(Settings(dsn=dsn)) as server,
            server.database() as address,
            RaceDb(address) as db,
        ):
            yield db


@contextmanager
def secure_server(binaries):
    with short_folder() as folder:
        programs, authority = Programs(binaries, folder), trustme.CA()
        make_cluster(programs)
        owner = programs.data.stat()
        authority.cert_pem.write_to_path(folder / "root.pem")
        for name, issued in {
            "server": authority.issue_cert("localhost"),
            "client": authority.issue_cert("client.test", common_name="certified"),
        }.items():
            issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
            (folder / f"{name}.pem").chmod(0o600)
        os.chown(folder / "server.pem", owner.st_uid, owner.st_gid)
        (programs.data / "pg_hba.conf").write_text(_RULES)
        (programs.data / "pg_ident.conf").write_text("us /. peered\n")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        process = programs.start(
            *(binaries.folder / "postgres", "-D", programs.data, "-F", "--ssl=on"),
            *("-h", "127.0.0.1", "-p", str(port), "-k", folder),
            *(f"--ssl_{name}_file={folder}/server.pem" for name in ("cert", "key")),
            f"--ssl_ca_file={folder}/root.pem",
        )
        try:
            wait_until(lambda: process.poll() is not None or "ready to accept" in programs.log())
            assert process.poll() is None, programs.log()
            _create_roles(
                psycopg.connect(host=folder, port=port, user="postgres", password=FIRST_PASSWORD)
            )
            yield SecureServer(folder, port, authority)
        finally:
            process.send_signal(3)
            process.wait()


def _create_roles(connection):
    passwords = dict.fromkeys(["scram", "clear"], PASSWORD) | ODD_PASSWORDS
    passwords |= dict.fromkeys(["trusted", "peered", "certified"])
    passwords |= {"cheap": cheap_verifier(PASSWORD), "old": PASSWORD}
    with connection:
        cursor = psycopg.ClientCursor(connection)
        for role, password in passwords.items():
            method = "md5" if role == "old" else "scram-sha-256"
            cursor.execute("SET password_encryption = %s", [method])
            cursor.execute(f"CREATE ROLE {role} LOGIN CREATEDB PASSWORD %s", [password])
