"""The `[tool.publishrace]` table, checked in full before anything starts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_publishrace.app.orchestrator import read_routes
from pytest_publishrace.app.placeholders import checked, placeholders
from pytest_publishrace.app.steps import Command, Request, Step, read_command, read_steps
from pytest_publishrace.app.table import Entry, read_file
from pytest_publishrace.app.variables import SERVICE_NAMES, durations
from pytest_publishrace.contract.http.endpoints import (
    AGENT_OUTCOMES,
    PUBLISH_OUTCOMES,
    PublishEndpoint,
    StatusEndpoint,
    read_publish,
    read_status,
)
from pytest_publishrace.contract.rules import RULES
from pytest_publishrace.contract.target import Extras
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.orchestrator.routes import Routes

KEYS = (
    *("directory", "migrate", "start", "ready", "timeout", "env", "headers", "setup"),
    *("create_project", "publish", "status", "publish_as_agent", "publish_as_workspace"),
    *("orchestrator", "stale_after", "failure_subject", "patience", "skip"),
    *("advance", "reset", "clean_up"),
)
_READY = re.compile(r"(?:http://(127\.0\.0\.1|localhost|\[::1\]):(\{port\}|[0-9]{1,5}))?(/\S*)?")


@dataclass(frozen=True, repr=False)
class Config:
    folder: Path
    env: Mapping[str, object]
    start: Command
    host: str
    port: int | None
    """None: any free one."""
    ready: str
    timeout: float
    migrate: list[Step]
    setup: list[Step]
    advance: list[Step]
    reset: list[Step]
    clean_up: list[Step]
    create_project: list[Step]
    publish: PublishEndpoint
    status: StatusEndpoint
    agent: PublishEndpoint | None
    workspace: StatusEndpoint | None
    routes: Routes
    stale_after: float
    patience: float
    failure_subject: str | None
    uses_timeout: bool
    skip: Mapping[int, str]
    used: frozenset[str]
    """Every placeholder in the table."""


def read_config(path: Path) -> Config:
    table = _find_table(read_file(path)).only(KEYS)
    folder = (path.parent / table["directory"].optional(str, default=".")).absolute()
    if not folder.is_dir():
        raise table["directory"].error(f"is not a folder: {folder}")
    headers, known = table["headers"], set(SERVICE_NAMES)

    def steps(key: str, names: set[str]) -> list[Step]:
        return read_steps(table[key], names, headers, folder)

    # The order matters from here: each part may use what the ones before it have saved.
    env, start = _read_env(table["env"]), read_command(table["start"], known)
    host, port, ready = _read_ready(table)
    migrate, setup = steps("migrate", known), steps("setup", known)
    if any(isinstance(step.action, Request) for step in migrate):
        raise table["migrate"].error("runs before the service starts; move requests to setup")
    advance = steps("advance", known | set(durations("elapsed", 0)))
    reset, clean_up = steps("reset", set(known)), steps("clean_up", set(known))
    known |= {"project", "owner_email"}
    create_project = steps("create_project", known)
    known.add("slug")
    agent, workspace = table["publish_as_agent"], table["publish_as_workspace"]
    config = Config(
        folder=folder,
        env=env,
        start=start,
        host=host,
        port=port,
        ready=ready,
        timeout=table["timeout"].seconds(60),
        migrate=migrate,
        setup=setup,
        advance=advance,
        reset=reset,
        clean_up=clean_up,
        create_project=create_project,
        publish=read_publish(table["publish"], known, headers, PUBLISH_OUTCOMES),
        status=read_status(table["status"], known, headers),
        agent=read_publish(agent, known, headers, AGENT_OUTCOMES) if agent.given else None,
        workspace=read_status(workspace, known, headers) if workspace.given else None,
        routes=read_routes(table["orchestrator"]),
        stale_after=table["stale_after"].seconds(Extras.stale_after),
        patience=table["patience"].seconds(Extras.patience),
        failure_subject=table["failure_subject"].optional(str),
        uses_timeout=not _names(table).isdisjoint(durations("orchestrator_timeout", 0)),
        skip=_read_skips(table),
        used=frozenset(_names(table)),
    )
    _check_wiring(table)
    return config


def _find_table(file: Entry) -> Entry:
    table = file["tool"]["publishrace"]
    if table.given:
        if file.file.name != "pyproject.toml":
            for name, stray in file.items():
                if name in KEYS:
                    raise stray.error(f"is outside the table; write tool.publishrace.{name}")
        return table
    if file.file.name == "pyproject.toml" or not file.value or file["tool"].given:
        raise PublishraceError(
            f"{file.file} has no [tool.publishrace] table; `publishrace init` writes one"
        )
    return file


def _read_env(entry: Entry) -> dict[str, object]:
    for name, variable in entry.items():
        variable.optional(str, int, float, bool)
        if not re.fullmatch(r"[^=\0]+", name):
            raise variable.error("is not a name that a variable can have")
    return {name: checked(variable, SERVICE_NAMES) for name, variable in entry.items()}


def _read_ready(table: Entry) -> tuple[str, int | None, str]:
    entry = table["ready"]
    entry.required(str, example='"/health"')
    shape = _READY.fullmatch(checked(entry, SERVICE_NAMES).strip())
    port = int(shape[2]) if shape and shape[2] and shape[2].isdigit() else None
    if not shape or (port is not None and not 0 < port < 65536):
        raise entry.error(
            'must be a path such as "/health", or a URL on this machine '
            'such as "http://localhost:3000/health"'
        )
    if port is None and "port" not in _names(table["env"], table["start"]):
        raise table["env"].error(
            'does not tell the service its port; add PORT = "{port}". If the port is fixed, '
            'write ready = "http://localhost:3000/health"'
        )
    return shape[1] or "localhost", port, shape[3] or "/"


def _read_skips(table: Entry) -> dict[int, str]:
    skips = {}
    if "slug" not in _names(table["publish"]):
        skips[5] = "`publish` does not send {slug}, so two projects cannot ask for the same one"
    if _names(table).isdisjoint(durations("heartbeat", 0)):
        skips[8] = "the service is not given {heartbeat_s} or {heartbeat_ms}"
    for rule, reason in table["skip"].only([str(number) for number in RULES]).items():
        skips[int(rule)] = reason.required(str, example='"the reason"')
    return skips


def _names(*entries: Entry) -> set[str]:
    return {name for entry in entries for name, _ in placeholders(entry)}


def _check_wiring(table: Entry) -> None:
    """Left to its own settings, the service would reach a real database and deploy for real."""
    handed = _names(table["env"], table["start"])
    if not handed & {"database_url", "db_port"}:
        raise table["env"].error(
            'does not give the service the test database; add DATABASE_URL = "{database_url}", '
            "or use {db_host}, {db_port}, {db_user}, {db_password} and {db_name}"
        )
    stored = _names(table["migrate"], table["setup"])
    if not (handed | stored) & {"orchestrator_url", "orchestrator_port"}:
        raise table["env"].error(
            "does not give the service the fake orchestrator; "
            'add ORCHESTRATOR_URL = "{orchestrator_url}" under the name that it reads'
        )
    if table["failure_subject"].given and "smtp_port" not in handed | stored:
        raise table["failure_subject"].error(
            "needs the service to send its mail to the test's server; "
            "give it {smtp_host} and {smtp_port} in env"
        )
