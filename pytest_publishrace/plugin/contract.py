"""The `orchestrator` fixture, and the options that add the contract to a run."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_publishrace import options
from pytest_publishrace.errors import PublishraceError

if TYPE_CHECKING:
    from pytest_publishrace.contract.stage import Stage
    from pytest_publishrace.contract.target import Target
    from pytest_publishrace.engine.services import Services
    from pytest_publishrace.orchestrator import Orchestrator
    from pytest_publishrace.postgres.servers.server import Server
    from pytest_publishrace.redis.servers import Servers

NODE = "publishrace-contract"
_HELP = {
    "target": "run the publish contract against: reference, legacy, module:name or a .toml file",
    "publishers": "simultaneous publishes in the contract's races (default 3)",
    "rounds": "rounds in each of the contract's bursts (default 10)",
    "budget": "most runs in each of the contract's searches (default 2000)",
    "stories": "stories that the contract's state machine tries (default 20)",
}
_SIZES = {"publishers": (2, 256)} | dict.fromkeys(("rounds", "budget", "stories"), (1, 1_000_000))
_TARGET: pytest.StashKey[Target] = pytest.StashKey()
_NAMED = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser, _HELP)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "publishrace_contract: a check of the publish contract")
    _sizes(config)


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if (target := options.read("target", config)).text:
        from pytest_publishrace.contract.load import load

        try:
            if (loaded := load(target.text, target.folder)) is not None:
                config.stash[_TARGET] = loaded
        except PublishraceError as error:
            raise pytest.UsageError(f"--publishrace-target: {error}") from None


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """The contract's test ids name no file, so pytest must not look for one."""
    config = session.config
    named = named_checks(config)
    if named and _TARGET not in config.stash:
        raise pytest.UsageError(f"{named[0]} needs --publishrace-target")
    if named:
        config.args = [arg for arg in config.args if arg not in named]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    config = collector.config
    if isinstance(collector, pytest.Session) and _TARGET in config.stash:
        from pytest_publishrace.contract.collect import Contract
        from pytest_publishrace.plugin.race import open_race

        contract = Contract.from_parent(
            collector,
            name=NODE,
            nodeid=NODE,
            target=config.stash[_TARGET],
            named=named_checks(config),
            sizes=_sizes(config),
            open_race=open_race,
        )
        report.result.append(contract)
    return report


@pytest.fixture
def orchestrator(_publishrace_services: Services) -> Iterator[Orchestrator]:
    """A fake build service at `.url`. `.deploys` lists what it was asked for."""
    from pytest_publishrace.orchestrator import Orchestrator

    with Orchestrator(_publishrace_services) as fake:
        yield fake
        fake.raise_on_misses()


@pytest.fixture(scope="session")
def _publishrace_stage(
    pytestconfig: pytest.Config, _publishrace_server: Server, _publishrace_redis_servers: Servers
) -> Iterator[Stage]:
    from pytest_publishrace.contract.stage import Stage

    with Stage(
        pytestconfig.stash[_TARGET], _publishrace_server, _publishrace_redis_servers
    ) as stage:
        yield stage


def named_checks(config: pytest.Config) -> list[str]:
    """The contract's test ids on the command line."""
    named = [arg for arg in config.args if arg.split("::")[0] == NODE]
    return config.stash.setdefault(_NAMED, named)


def _sizes(config: pytest.Config) -> dict[str, int]:
    """Those that the user has set."""
    try:
        sizes = {name: options.number(name, config, *bounds) for name, bounds in _SIZES.items()}
    except PublishraceError as error:
        raise pytest.UsageError(str(error)) from None
    return {name: size for name, size in sizes.items() if size}
