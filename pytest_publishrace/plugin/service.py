"""The `race_service` fixture, and a table's races as tests."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_publishrace import options
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.plugin.contract import named_checks
from pytest_publishrace.plugin.fixtures import uses
from pytest_publishrace.plugin.http import open_api

if TYPE_CHECKING:
    from pytest_publishrace.app.config import ServiceConfig
    from pytest_publishrace.app.handle import RaceService
    from pytest_publishrace.app.races import DeclaredRace
    from pytest_publishrace.app.service import Service
    from pytest_publishrace.postgres.database import RaceDb
    from pytest_publishrace.redis.handle import RaceRedis

_HELP = {"service": "the .toml file for race_service (default: the target, or the nearest one)"}
_SERVICE = pytest.StashKey["Service"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser, _HELP)


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """The target's races run with its contract, unless test ids choose among them."""
    config = session.config
    target = options.read("target", config)
    if target.text.lower().endswith(".toml") and not named_checks(config):
        from pytest_publishrace.app.config import declares_races

        if declares_races(target.path) and not _is_named(target.path, config):
            config.args = [*config.args, str(target.path)]


def _is_named(path: Path, config: pytest.Config) -> bool:
    named = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    return path.resolve() in map(Path.resolve, named)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".toml":
        return None
    if file_path.name == "publishrace.toml" or _is_named(file_path, parent.config):
        sign = rb"\braces?\b"
    elif file_path.name == "pyproject.toml":
        sign = rb"\bpublishrace\b[\s\S]*\braces?\b"
    else:
        return None
    # Other projects are spared the imports that reading a table takes.
    declares = re.search(sign, re.sub(rb"(?m)^\s*#.*", b"", file_path.read_bytes()))
    return Races.from_parent(parent, path=file_path) if declares else None


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A table may be both the target and in a folder that is searched."""
    once = {(item.path, item.name): item for item in items if isinstance(item, RaceTest)}
    items[:] = [i for i in items if not isinstance(i, RaceTest) or once[i.path, i.name] is i]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        yield
    finally:
        if service := item.stash.get(_SERVICE, None):
            del item.stash[_SERVICE]
            item.add_report_section("call", "application log", service.log())
            service.assert_running()  # A death is the cause of whatever else went wrong.


@pytest.fixture
def race_service(request: pytest.FixtureRequest, race_db: RaceDb) -> Iterator[RaceService]:
    """The service of the [tool.publishrace] table, on `race_db`. `.client` is an httpx client."""
    __tracebackhide__ = True
    from pytest_publishrace.app.config import find_table, read_service, read_table
    from pytest_publishrace.app.handle import RaceService

    named, target = (options.read(name, request.config) for name in ("service", "target"))
    if named.text or target.text.lower().endswith(".toml"):
        path = named.path if named.text else target.path
    else:
        path = find_table(request.path.parent)
    with ExitStack() as stack:
        yield RaceService(_start(read_service(read_table(path)), request, race_db, stack), stack)


class Races(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from pytest_publishrace.app.config import declares_races, read_service, read_table

        try:
            if not declares_races(self.path):
                return
            config = read_service(read_table(self.path))
        except PublishraceError as error:
            raise self.CollectError(str(error)) from None
        for declared in config.races:
            item = RaceTest.from_parent(self, name=declared.name, callobj=_test(config, declared))
            item.extra_keyword_matches.add("explore")
            yield item


class RaceTest(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: Any) -> Any:  # type: ignore[override]
        """Our own frames would tell the reader nothing."""
        is_ours = isinstance(excinfo.value, AssertionError | PublishraceError)
        if is_ours and not self.config.getoption("fulltrace"):
            return str(excinfo.value)
        return super().repr_failure(excinfo)


def _test(config: ServiceConfig, declared: DeclaredRace) -> Any:
    def test(request: pytest.FixtureRequest, race: Any, race_db: RaceDb) -> None:
        from pytest_publishrace.app.racing import run_race

        redis = _redis(config, request)  # first, so that it outlives the service
        request.addfinalizer((stack := ExitStack()).close)
        run_race(declared, _start(config, request, race_db, stack), race, race_db, redis)

    return test


def _redis(config: ServiceConfig, request: pytest.FixtureRequest) -> RaceRedis | None:
    return request.getfixturevalue("_publishrace_redis") if config.uses_redis else None


def _start(
    config: ServiceConfig, request: pytest.FixtureRequest, db: RaceDb, stack: ExitStack
) -> Service:
    """The service talks to the same fakes that the test has as fixtures."""
    __tracebackhide__ = True
    from pytest_publishrace.app.service import Service
    from pytest_publishrace.app.variables import LONG_BUILD, Settings
    from pytest_publishrace.mail import MailServer
    from pytest_publishrace.orchestrator import Orchestrator

    def fake(name: str, make: Any) -> Any:
        if uses(request.node, name):
            return request.getfixturevalue(name)
        return stack.enter_context(make(request.getfixturevalue("_publishrace_services")))

    orchestrator, mail = fake("orchestrator", Orchestrator), fake("mail_server", MailServer)
    orchestrator.routes = config.routes
    stack.callback(orchestrator.raise_on_misses)
    times = config.stale_after / 3, config.stale_after, LONG_BUILD
    api = fake("fake_api", partial(open_api, request.node)) if config.uses_api else None
    redis_url = redis.url if (redis := _redis(config, request)) else ""
    settings = Settings(db.dsn, orchestrator.url, *times, mail.host, mail.port, redis_url)
    service = Service(config, settings, stack, api)
    service.start()
    request.node.stash[_SERVICE] = service
    return service
