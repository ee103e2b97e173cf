"""Chooses a server: the user's DSN, else local binaries, else a container."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.servers import folders
from pytest_publishrace.postgres.servers.binaries import NotInstalled, find_binaries
from pytest_publishrace.postgres.servers.local import local_server
from pytest_publishrace.postgres.servers.running import Running
from pytest_publishrace.postgres.servers.settings import Settings

if TYPE_CHECKING:
    from pytest_publishrace.postgres.servers.server import Server

_ADVICE = """Do one of these:
  - Install the server: apt install postgresql, brew install postgresql@17, or
    conda install -c conda-forge postgresql. Name an unusual folder with --publishrace-bindir.
  - Start Docker or Podman.
  - Set PUBLISHRACE_DSN to a server on which you may create databases."""


@contextmanager
def open_server(settings: Settings | None = None) -> Iterator[Server]:
    """A running server for the length of the block. Settings default to the environment's."""
    settings = settings.checked() if settings else Settings.read()
    folders.sweep(settings.datadir)
    with ExitStack() as stack:
        try:
            running = _start(settings, stack)
        except OSError as error:
            raise PublishraceError(f"Cannot start Postgres: {error}") from error
        from pytest_publishrace.postgres.servers.server import Server

        yield Server(running, stack)


def _start(settings: Settings, stack: ExitStack) -> Running:
    looked = []
    if settings.postgres == "auto":
        if settings.dsn:
            from pytest_publishrace.postgres.servers.given import given_server

            return given_server(settings)
        looked.append("DSN: none in --publishrace-dsn, PUBLISHRACE_DSN or the ini file")
    if settings.postgres != "container":
        try:
            binaries = find_binaries(settings.bindir)
            return stack.enter_context(local_server(binaries, settings))
        except NotInstalled as reason:
            looked.append(f"Local binaries: {reason}")
    if settings.postgres != "local":
        from pytest_publishrace.postgres.servers.container import container_server

        try:
            return stack.enter_context(container_server(settings))
        except NotInstalled as reason:
            looked.append(f"Container: {reason}")
    raise PublishraceError("\n  - ".join(["Found no Postgres.", *looked]) + f"\n{_ADVICE}")
