"""A throwaway server in a container, from the official image or one built on it."""

import io
import os
import tarfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from docker.errors import DockerException, NotFound
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import scrub
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.passwords import new_password
from pytest_publishrace.postgres.servers import folders
from pytest_publishrace.postgres.servers.binaries import NotInstalled
from pytest_publishrace.postgres.servers.dumps import Client, ClientFailed
from pytest_publishrace.postgres.servers.running import (
    OWN_OPTIONS,
    THROWAWAY,
    Running,
    as_arguments,
    log_in,
)
from pytest_publishrace.postgres.servers.settings import Settings

_PORT = 5432
_DOWNLOAD_SECONDS = 300
_ASKED_MARK = "asked"
"""A file that says: the engine has not answered yet, so the container may still appear."""
ENGINE_ERRORS = (DockerException, OSError, RuntimeError)
_ENVIRONMENT = {
    "PGDATA": "/publishrace/data",
    "POSTGRES_HOST_AUTH_METHOD": "password",
    # By default initdb trusts 127.0.0.1, which is where some port forwarders appear to come from.
    "POSTGRES_INITDB_ARGS": "--auth-host=password --encoding=UTF8 --no-sync",
}


@contextmanager
def container_server(settings: Settings) -> Iterator[Running]:
    image, password = settings.image, new_password()
    try:
        container = DockerContainer(image, shm_size="1g")
    except ENGINE_ERRORS as error:
        where = os.environ.get("DOCKER_HOST", "Docker's default socket")
        raise NotInstalled(f"no engine answers at {where} ({error})") from None
    container.with_envs(POSTGRES_PASSWORD=password, **_ENVIRONMENT)
    container.with_command(["postgres", *as_arguments({**THROWAWAY, **settings.parameters()})])
    container.with_tmpfs_mount("/publishrace", "mode=1777")
    ports: dict[str, Any] = container.ports
    ports[f"{_PORT}/tcp"] = ("127.0.0.1", None)

    def alive() -> bool:
        container.reload()
        return container.status in ("created", "running")

    def log() -> str:
        with suppress(*ENGINE_ERRORS):
            text = container.get_wrapped_container().logs(tail=30).decode(errors="replace")
            return "\n  ".join([f"\nThe log of {image}:", *scrub(text).splitlines()])
        return ""

    # The folder holds no data. Its lock tells a later run whether the container is in use.
    with (
        closing(container.get_docker_client().client),
        folders.private_folder(settings.datadir) as folder,
    ):
        (folder / folders.CONTAINER_MARK).write_text(os.environ.get("DOCKER_HOST", ""))
        try:
            start(container, folder)
            host, port = endpoint(container, _PORT)
            first = Address(host, port, "postgres", password, "postgres", OWN_OPTIONS)
            # While the image's script sets up, its server does not listen on TCP.
            address = log_in(first, alive, log, pause=0.05)
        except ENGINE_ERRORS as error:
            raise PublishraceError(
                scrub(f"A container of {image} did not start: {error}{log()}")
            ) from None
        yield Running(address, f"a container of {image}", True, _inside(container, address), log)


def _inside(container: DockerContainer, address: Address) -> Client:
    """This machine may have no client programs, and the image has those of the right version."""

    def run(command: list[str], dsn: str, script: bytes) -> bytes:
        archive, entry = io.BytesIO(), tarfile.TarInfo("publishrace-input")
        entry.size = len(script)
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(entry, io.BytesIO(script))
        login = {"PGHOST": "127.0.0.1", "PGUSER": address.user, "PGPASSWORD": address.password}
        try:
            running = container.get_wrapped_container()
            running.put_archive("/tmp", archive.getvalue())
            status, (output, errors) = running.exec_run(
                ["sh", "-c", f'"$@" < /tmp/{entry.name}', "sh", *command],
                environment=login | {"PGDATABASE": unquote(urlsplit(dsn).path[1:])},
                demux=True,
            )
        except ENGINE_ERRORS as error:
            raise PublishraceError(f"the container did not run {command[0]}: {error}") from None
        if status:
            raise ClientFailed(command[0], errors or b"")
        return bytes(output or b"")

    return run


def endpoint(container: DockerContainer, port: int) -> tuple[str, int]:
    client = container.get_docker_client()
    if not client.get_connection_mode().use_mapped_port:  # we are in a container beside it
        return container.get_container_host_ip(), port
    return "127.0.0.1", int(client.port(container.get_container_id(), port))


def start(container: DockerContainer, folder: Path) -> None:
    """On a thread, because the client waits for a download without end."""
    started: Future[object] = Future()

    def ask() -> None:
        try:
            started.set_result(container.with_name(folder.name).start())
        except Exception as error:
            started.set_exception(error)

    (folder / _ASKED_MARK).touch()
    threading.Thread(target=ask, daemon=True).start()
    if not wait([started], _DOWNLOAD_SECONDS).done:
        raise TimeoutError(f"not there after {_DOWNLOAD_SECONDS} s; pull the image beforehand")
    (folder / _ASKED_MARK).unlink()
    started.result()


def remove_container(folder: Path) -> bool:
    """Whether the folder's container is gone. Only the engine that ran it can tell."""
    deadline = time.monotonic() + (5 if (folder / _ASKED_MARK).exists() else 0)
    with suppress(*ENGINE_ERRORS), closing(DockerClient().client) as client:
        if os.environ.get("DOCKER_HOST", "") != (folder / folders.CONTAINER_MARK).read_text():
            return False
        while True:
            with suppress(DockerException):
                client.api.kill(folder.name)  # or Podman would wait for the server's clients
            with suppress(NotFound):
                client.api.remove_container(folder.name, v=True, force=True)
                return True
            if time.monotonic() >= deadline:
                return True
            time.sleep(0.1)
    return False
