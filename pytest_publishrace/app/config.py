"""The keys of a `[tool.publishrace]` table that run a service, checked before anything starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_publishrace.app.api import Api, read_api
from pytest_publishrace.app.orchestrator import read_routes
from pytest_publishrace.app.placeholders import checked, names_in
from pytest_publishrace.app.programs import Program, is_given_to_all, port_names, read_programs
from pytest_publishrace.app.races import DeclaredRace, read_races
from pytest_publishrace.app.steps import Request, Step, read_headers, read_steps, usable
from pytest_publishrace.app.table import Entry, read_file
from pytest_publishrace.app.variables import PATIENCE, SERVICE_NAMES, STALE_AFTER, durations
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.orchestrator.routes import Routes

CONTRACT_KEYS = (
    *("create_project", "publish", "status", "publish_as_agent", "publish_as_workspace"),
    *("failure_subject", "skip", "clean_up"),
)
KEYS = (
    *("directory", "migrate", "start", "ready", "instances", "processes", "timeout", "env"),
    *("headers", "setup", "orchestrator", "stale_after", "patience", "advance", "reset", "races"),
    "api",
    *CONTRACT_KEYS,
)


@dataclass(frozen=True, repr=False)
class ServiceConfig:
    folder: Path
    env: Mapping[str, object]
    """For the commands of steps."""
    programs: list[Program]
    timeout: float
    patience: float
    stale_after: float
    migrate: list[Step]
    setup: list[Step]
    advance: list[Step]
    reset: list[Step]
    headers: Mapping[str, str]
    """Those that have all their values after `setup`."""
    routes: Routes
    api: Api
    races: list[DeclaredRace]
    known: frozenset[str]
    """The placeholders that have a value after `setup`."""
    used: frozenset[str]
    """Every placeholder in the table."""

    @property
    def uses_redis(self) -> bool:
        return not self.used.isdisjoint({"redis_url", "redis_host", "redis_port", "redis_password"})

    @property
    def uses_api(self) -> bool:
        return "api_url" in self.used

    @property
    def web(self) -> Program:
        return next(program for program in self.programs if program.gets_requests)


def find_table(folder: Path) -> Path:
    """The nearest one, here or above."""
    for place in folder, *folder.parents:
        if (own := place / "publishrace.toml").is_file():
            return own
        project = place / "pyproject.toml"
        if project.is_file() and read_file(project)["tool"]["publishrace"].given:
            return project
    raise PublishraceError(
        f"there is no publishrace.toml in or above {folder}, and no pyproject.toml with a "
        "[tool.publishrace] table; `publishrace init` writes one"
    )


def declares_races(path: Path) -> bool:
    """Also under the wrong key `race`, which must be pointed out and not passed over."""
    file = read_file(path)
    tables = [file["tool"]["publishrace"], *[file] * (path.name != "pyproject.toml")]
    return any(table[key].given for table in tables for key in ("races", "race"))


def read_table(path: Path) -> Entry:
    file = read_file(path)
    table = file["tool"]["publishrace"]
    if table.given:
        if path.name != "pyproject.toml":
            for name, stray in file.items():
                if name in KEYS:
                    raise stray.error(f"is outside the table; write tool.publishrace.{name}")
        return table.only(KEYS)
    if path.name == "pyproject.toml" or not file.value or file["tool"].given:
        raise PublishraceError(
            f"{path} has no [tool.publishrace] table; `publishrace init` writes one"
        )
    return file.only(KEYS)


def asks_for_contract(table: Entry) -> bool:
    return any(table[key].given for key in CONTRACT_KEYS)


def read_service(table: Entry) -> ServiceConfig:
    folder = (table.file.parent / table["directory"].optional(str, default=".")).absolute()
    if not folder.is_dir():
        raise table["directory"].error(f"is not a folder: {folder}")
    headers, known = table["headers"], {*SERVICE_NAMES, *port_names(table), "api_url"}

    def steps(key: str, names: set[str]) -> list[Step]:
        return read_steps(table[key], names, headers, folder)

    # The order matters from here: each part may use what the ones before it have saved.
    env, programs = read_programs(table, known)
    migrate, setup = steps("migrate", known), steps("setup", known)
    if any(isinstance(step.action, Request) for step in migrate):
        raise table["migrate"].error("runs before the service starts; move requests to setup")
    api = read_api(table["api"], known)
    races = read_races(table["races"], known, headers, folder, api.routes)
    if not asks_for_contract(table):  # which knows more names, and checks them itself
        checked(headers, known.union(*(step.save for race in races for step in race.setup)))
    if not is_given_to_all(table, {"database_url", "db_port"}):
        # Left to its own settings, the service would reach a real database.
        raise table["env"].error(
            'does not give the service the test database; add DATABASE_URL = "{database_url}", '
            "or use {db_host}, {db_port}, {db_user}, {db_password} and {db_name}"
        )
    if api.routes and "api_url" not in names_in(table):
        # Left to its own settings, the service would call the real provider.
        raise table["api"].error('is not given to the service; add API_URL = "{api_url}" to `env`')
    return ServiceConfig(
        folder=folder,
        env=env,
        programs=programs,
        timeout=table["timeout"].seconds(60),
        patience=table["patience"].seconds(PATIENCE),
        stale_after=table["stale_after"].seconds(STALE_AFTER),
        migrate=migrate,
        setup=setup,
        advance=steps("advance", known | set(durations("elapsed", 0))),
        reset=steps("reset", set(known)),
        headers=read_headers(usable(headers, known), known),
        routes=read_routes(table["orchestrator"]),
        api=api,
        races=races,
        known=frozenset(known),
        used=frozenset(names_in(table)),
    )
