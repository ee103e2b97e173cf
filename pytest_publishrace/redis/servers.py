"""Chooses a server: the user's URL, else a local binary, else a container."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_publishrace import options
from pytest_publishrace.clock import monotonic
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import conceal, scrub
from pytest_publishrace.postgres.passwords import new_password
from pytest_publishrace.postgres.servers import folders
from pytest_publishrace.processes import Process
from pytest_publishrace.redis.borrowed import Borrowed
from pytest_publishrace.redis.connection import PATIENCE, Address, Connection, Lost
from pytest_publishrace.redis.keyspace import Keyspace

if TYPE_CHECKING:
    import pytest

IMAGE = "valkey/valkey:8"
_PORT = 6379
_ADVICE = """Do one of these:
  - Install the server: apt install redis-server, or brew install valkey.
  - Start Docker or Podman.
  - Set PUBLISHRACE_REDIS_URL to a server that has an empty database."""


class Servers:
    """One that we start serves one test at a time, and is kept for the next."""

    def __init__(self, config: pytest.Config | None = None) -> None:
        url = options.read("redis-url", config).text
        self._given = read_url(url) if url else None
        self._image = options.read("redis-image", config).text
        datadir = options.read("datadir", config)
        self._datadir = str(datadir.path) if datadir.text else ""
        self._idle: list[Address] = []
        self._running = ExitStack()

    def close(self) -> None:
        self._running.close()

    @contextmanager
    def keyspace(self) -> Iterator[Keyspace]:
        """An empty one."""
        if self._given:
            with closing(Borrowed(self._given)) as borrowed:
                yield borrowed
            return
        address = self._idle.pop() if self._idle else self._start()
        with closing(Keyspace(address)) as keyspace:
            yield keyspace
        self._idle.append(address)

    def _start(self) -> Address:
        folders.sweep(self._datadir)
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if program and not self._image:
            return self._running.enter_context(_local(program, self._datadir))
        return self._running.enter_context(_container(self._image or IMAGE, self._datadir))


def read_url(url: str) -> Address:
    """The number of a database in it is ignored, as that one is likely in use."""
    __tracebackhide__ = True
    with suppress(ValueError):
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query))
        user = unquote(parts.username or "") or query.get("username", "")
        conceal(password := unquote(parts.password or "") or query.get("password", ""))
        if parts.scheme == "unix" and parts.path:
            return Address(unquote(parts.path), 0, user, password)
        if parts.scheme in ("redis", "rediss", "valkey", "valkeys") and parts.hostname:
            tls = parts.scheme in ("rediss", "valkeys")
            return Address(parts.hostname, parts.port or _PORT, user, password, tls)
    raise PublishraceError(
        "--publishrace-redis-url must look like redis://:password@host:6379, rediss://host or "
        "unix:///path. Percent-encode any of / ? # @ in the password."
    )


@contextmanager
def _local(program: str, datadir: str) -> Iterator[Address]:
    with folders.private_folder(datadir) as folder:
        address = Address(str(folder / "redis.sock"), password=new_password())
        conf, log = folder / "redis.conf", folder / "log"
        conf.write_text(f'port 0\nsave ""\nrequirepass {address.password}\n')
        with log.open("wb") as output:
            server = Process(
                [program, conf, "--unixsocket", address.host],
                os.environ,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            _await(address, lambda: server.poll() is None, log.read_text)
            yield address
        finally:
            server.kill()
            server.wait()
            (folder / folders.STOPPED_MARK).touch()


@contextmanager
def _container(image: str, datadir: str) -> Iterator[Address]:
    from testcontainers.core.container import DockerContainer

    from pytest_publishrace.postgres.servers.container import ENGINE_ERRORS, endpoint, start

    try:
        container = DockerContainer(image)
    except ENGINE_ERRORS as error:
        raise PublishraceError(
            "Found no Redis: no URL is given, no redis-server or valkey-server is to be used from "
            f"PATH, and no container engine answers ({error}).\n{_ADVICE}"
        ) from None
    password = new_password()
    # The official images put their server's name before arguments that begin with a dash.
    container.with_command(["--save", "", "--requirepass", password])
    ports: dict[str, object] = container.ports  # type: ignore[assignment]
    ports[f"{_PORT}/tcp"] = ("127.0.0.1", None)

    def alive() -> bool:
        container.reload()
        return container.status in ("created", "running")

    def log() -> str:
        return str(container.get_wrapped_container().logs(tail=30).decode(errors="replace"))

    with closing(container.get_docker_client().client), folders.private_folder(datadir) as folder:
        (folder / folders.CONTAINER_MARK).write_text(os.environ.get("DOCKER_HOST", ""))
        try:
            start(container, folder)
            address = Address(*endpoint(container, _PORT), password=password)
            _await(address, alive, log)
        except ENGINE_ERRORS as error:
            raise PublishraceError(
                scrub(f"A container of {image} did not start: {error}")
            ) from None
        yield address


def _await(address: Address, alive: Callable[[], bool], log: Callable[[], str]) -> None:
    deadline = monotonic() + PATIENCE
    while alive() and monotonic() < deadline:
        with suppress(Lost):
            return Connection(address).close()
        time.sleep(0.005)
    raise PublishraceError(scrub(f"Redis did not start. Its log:\n{log()}"))
