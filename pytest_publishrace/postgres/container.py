"""A throwaway server in a container, from the official image or one built on it."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from docker.errors import DockerException, NotFound
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres import folders
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.binaries import NotInstalled
from pytest_publishrace.postgres.passwords import new_password, scrub
from pytest_publishrace.postgres.running import (
    OWN_OPTIONS,
    THROWAWAY,
    Running,
    as_arguments,
    log_in,
)

_PORT = 5432
_ENGINE_ERRORS = (DockerException, OSError, RuntimeError)
_ENVIRONMENT = {
    "PGDATA": "/publishrace/data",
    "POSTGRES_HOST_AUTH_METHOD": "password",
    # By default initdb trusts 127.0.0.1, which is where some port forwarders appear to come from.
    "POSTGRES_INITDB_ARGS": "--auth-host=password --encoding=UTF8 --no-sync",
}


@contextmanager
def container_server(image: str, parameters: dict[str, str]) -> Iterator[Running]:
    password = new_password()
    try:
        container = DockerContainer(image, shm_size="1g")
    except _ENGINE_ERRORS as error:
        where = os.environ.get("DOCKER_HOST", "Docker's default socket")
        raise NotInstalled(f"no engine answers at {where} ({error})") from None
    container.with_envs(POSTGRES_PASSWORD=password, **_ENVIRONMENT)
    container.with_command(["postgres", *as_arguments({**THROWAWAY, **parameters})])
    container.with_tmpfs_mount("/publishrace", "mode=1777")
    ports: dict[str, Any] = container.ports
    ports[f"{_PORT}/tcp"] = ("127.0.0.1", None)

    def alive() -> bool:
        container.reload()
        return container.status in ("created", "running")

    def log() -> str:
        with suppress(*_ENGINE_ERRORS):
            text = container.get_wrapped_container().logs(tail=30).decode(errors="replace")
            return "\n  ".join([f"\nThe log of {image}:", *scrub(text).splitlines()])
        return ""

    # The folder holds no data. Its lock tells a later run whether the container is in use.
    with closing(container.get_docker_client().client), folders.private_folder() as folder:
        (folder / folders.CONTAINER_MARK).write_text(os.environ.get("DOCKER_HOST", ""))
        try:
            container.with_name(folder.name).start()
            host, port = _endpoint(container)
            first = Address(host, port, "postgres", password, "postgres", OWN_OPTIONS)
            # While the image's script sets up, its server does not listen on TCP.
            address = log_in(first, alive, log, pause=0.05)
        except _ENGINE_ERRORS as error:
            raise PublishraceError(
                scrub(f"A container of {image} did not start: {error}{log()}")
            ) from None
        yield Running(address, f"a container of {image}", True, log)


def _endpoint(container: DockerContainer) -> tuple[str, int]:
    client = container.get_docker_client()
    if not client.get_connection_mode().use_mapped_port:  # we are in a container beside it
        return container.get_container_host_ip(), _PORT
    return "127.0.0.1", int(client.port(container.get_container_id(), _PORT))


def remove_container(name: str, engine: str) -> bool:
    """Whether it is gone. An engine other than the one that runs it cannot tell."""
    try:
        with closing(DockerClient().client) as client:
            if os.environ.get("DOCKER_HOST", "") != engine:
                return False
            with suppress(DockerException):
                client.api.kill(name)  # or Podman's removal would wait for the server's clients
            with suppress(NotFound):
                client.api.remove_container(name, v=True, force=True)
            return True
    except _ENGINE_ERRORS:
        return False
