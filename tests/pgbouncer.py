"""A real PgBouncer on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.servers.helpers import short_folder, wait_until


@contextmanager
def pgbouncer(dsn, mode, *, databases=None, **settings):
    """Yield a URL that leads to `dsn` through a pool in "session", "transaction" or "statement"
    mode. `databases` gives the names that it knows, each with further keywords (default: any
    name). `settings` go to the [pgbouncer] section."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs pgbouncer")
    server = {"port": 5432, "password": "", **conninfo_to_dict(dsn)}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with short_folder() as folder:
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "pool_mode": mode,
            "client_login_timeout": 10,
            "auth_type": "plain" if server["password"] else "trust",
            "auth_file": folder / "users",
            **settings,
        }
        place = f"host={server['host']} port={server['port']}"
        lines = ["[databases]"]
        lines += [f"{name} = {place} {more}" for name, more in (databases or {"*": ""}).items()]
        lines += ["[pgbouncer]", *(f"{key} = {value}" for key, value in settings.items())]
        (folder / "ini").write_text("\n".join(lines) + "\n")
        login = [server["user"], server["password"]]
        (folder / "users").write_text(" ".join('"' + x.replace('"', '""') + '"' for x in login))
        log = folder / "log"
        # It refuses to run as root, and a server's socket may be open only to its owner.
        owner = Path(server["host"]).owner() if server["host"].startswith("/") else "nobody"
        user = ["--user", owner] if os.geteuid() == 0 else []
        with log.open("w") as output:
            process = subprocess.Popen([program, *user, folder / "ini"], stderr=output)
        try:
            wait_until(lambda: process.poll() is not None or "process up" in log.read_text())
            assert process.poll() is None, log.read_text()
            userinfo = ":".join(quote(part, safe="") for part in login)
            yield f"postgresql://{userinfo}@127.0.0.1:{port}/{server['dbname']}"
        finally:
            process.kill()
            process.wait()
