"""A throwaway server from the binaries on this machine."""

import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.servers import folders
from pytest_publishrace.postgres.servers.binaries import Binaries
from pytest_publishrace.postgres.servers.cluster import FIRST_PASSWORD, USER, make_cluster
from pytest_publishrace.postgres.servers.dumps import on_this_machine
from pytest_publishrace.postgres.servers.programs import Programs
from pytest_publishrace.postgres.servers.running import (
    OWN_OPTIONS,
    THROWAWAY,
    Running,
    as_arguments,
    log_in,
)
from pytest_publishrace.postgres.servers.settings import Settings

_PORT = 5432  # only a part of the socket's name


@contextmanager
def local_server(binaries: Binaries, settings: Settings) -> Iterator[Running]:
    with folders.private_folder(settings.datadir) as folder:
        runner = Programs(binaries, folder)
        make_cluster(runner)
        fixed = {
            "listen_addresses": "",
            "port": str(_PORT),
            "unix_socket_directories": str(folder),
            "cluster_name": folder.name,
            # These segments are then files that go with the folder.
            "dynamic_shared_memory_type": "mmap",
        }
        arguments = as_arguments({**THROWAWAY, **settings.parameters(), **fixed})
        server = runner.start(binaries.folder / "postgres", "-D", runner.data, *arguments)
        try:
            first = Address(str(folder), _PORT, USER, FIRST_PASSWORD, "postgres", OWN_OPTIONS, True)
            address = log_in(first, lambda: server.poll() is None, runner.log, pause=0.003)
            client = on_this_machine(str(binaries.folder), binaries.major)
            yield Running(address, f"local binaries in {binaries.folder}", True, client, runner.log)
        finally:
            _stop(server, folder)


def _stop(server: subprocess.Popen[bytes], folder: Path) -> None:
    server.send_signal(signal.SIGQUIT)
    # If it is slow or has crashed, removing the folder finds each process.
    with suppress(subprocess.TimeoutExpired, OSError):
        if server.wait(0.3) == 0:
            (folder / folders.STOPPED_MARK).touch()
    if server.returncode is None:
        folders.remove(str(folder))
        server.poll()
