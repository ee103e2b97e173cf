"""The `race_redis` fixture and its options."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

from pytest_publishrace import options

if TYPE_CHECKING:
    from pytest_publishrace.engine.services import Services
    from pytest_publishrace.redis.handle import RaceRedis
    from pytest_publishrace.redis.servers import Servers

_HELP = {
    "redis-url": "URL of a Redis or Valkey server whose empty databases may be borrowed",
    "redis-image": "run Redis in a container of this image, even if it is installed",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser, _HELP)


@pytest.fixture(scope="session")
def _publishrace_redis_servers(pytestconfig: pytest.Config) -> Iterator[Servers]:
    from pytest_publishrace.redis.servers import Servers

    with closing(Servers(pytestconfig)) as servers:
        yield servers


@pytest.fixture
def _publishrace_redis(
    _publishrace_redis_servers: Servers, _publishrace_services: Services
) -> Iterator[RaceRedis]:
    from pytest_publishrace.redis.handle import RaceRedis

    with RaceRedis(_publishrace_redis_servers, _publishrace_services) as redis:
        yield redis


@pytest.fixture
def race_redis(_publishrace_redis: RaceRedis) -> RaceRedis:
    """A clean Redis. `race_redis.url` is for the application."""
    return _publishrace_redis
