"""A table's processes: how each starts, how many there are, and when one is ready. No I/O."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pytest_publishrace.app.placeholders import checked, names_in
from pytest_publishrace.app.steps import Command, read_command
from pytest_publishrace.app.table import Entry
from pytest_publishrace.app.variables import SERVICE_NAMES

MOST_INSTANCES = 8
_URL = re.compile(r"(?:http://(127\.0\.0\.1|localhost|\[::1\]):(\{port\}|[0-9]{1,5}))?(/\S*)?")


@dataclass(frozen=True)
class Url:
    host: str
    port: int | None
    """None: the instance's own."""
    path: str


@dataclass(frozen=True, repr=False)
class Program:
    name: str
    """Empty for a table's own `start`."""
    start: Command
    env: Mapping[str, object]
    ready: Url | Command | re.Pattern[str] | None
    """A URL that answers, a command that succeeds, or a line of the output."""
    instances: int
    gets_requests: bool

    @property
    def url(self) -> Url | None:
        return self.ready if isinstance(self.ready, Url) else None


def port_names(table: Entry) -> list[str]:
    return [f"{name}_port" for name, _ in table["processes"].items()]


def is_given_to_all(table: Entry, placeholders: set[str]) -> bool:
    """Whether each process is told one of these."""
    parts = _parts(table).values()
    return all(placeholders & names_in(table["env"], one["env"], one["start"]) for one in parts)


def read_programs(table: Entry, known: Collection[str]) -> tuple[dict[str, object], list[Program]]:
    """The common variables, and the programs in the order in which they start."""
    parts, common = _parts(table), _read_env(table["env"], known)
    serving = [name for name, part in parts.items() if isinstance(part["ready"].value, str)]
    web = "web" if "web" in parts else "" if "" in parts else "".join(serving[:1])
    if web not in parts or (web != "web" and len(serving) > 1):
        raise table["processes"].error('does not say which one gets the requests; name that "web"')
    parts[web]["ready"].required(str, example='"/health"')
    programs = []
    for name, part in parts.items():
        count = (
            table["instances"] if name == web and not part["instances"].given else part["instances"]
        )
        program = Program(
            name,
            read_command(part["start"], known),
            common | _read_env(part["env"], known),
            _read_ready(part["ready"], known),
            count.number(1, MOST_INSTANCES),
            gets_requests=name == web,
        )
        if url := program.url:
            if url.port and program.instances > 1:
                raise count.error(
                    f"needs a port for each instance, and `ready` names port {url.port}; "
                    "give the service {port} and write `ready` as a path"
                )
            if not url.port and "port" not in names_in(table["env"], part["env"], part["start"]):
                raise part["env"].error(
                    'does not tell the service its port; add PORT = "{port}". If the port is '
                    'fixed, write ready = "http://localhost:3000/health"'
                )
        programs.append(program)
    return common, programs


def _parts(table: Entry) -> dict[str, Entry]:
    processes = table["processes"]
    if not processes.value:
        processes.optional(dict)
        return {"": table}
    for key in "start", "ready":
        if table[key].given:
            raise table[key].error(f"stands beside `processes`; move it to [{processes.key}.web]")
    for name, part in processes.items():
        if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) or f"{name}_port" in SERVICE_NAMES:
            raise part.error('cannot be the name of a process; take one such as "worker"')
    return {
        name: one.only(("start", "ready", "env", "instances")) for name, one in processes.items()
    }


def _read_env(entry: Entry, known: Collection[str]) -> dict[str, object]:
    for name, variable in entry.items():
        variable.optional(str, int, float, bool)
        if not re.fullmatch(r"[^=\0]+", name):
            raise variable.error("is not a name that a variable can have")
    return {name: checked(variable, known) for name, variable in entry.items()}


def _read_ready(entry: Entry, known: Collection[str]) -> Url | Command | re.Pattern[str] | None:
    if not isinstance(entry.optional(str, dict), dict):
        return _read_url(entry, known) if entry.given else None
    if len(entry.only(("output", "command")).value) != 1:
        raise entry.error('needs one of output and command, such as { output = "ready" }')
    if entry["command"].given:
        return read_command(entry["command"], known)
    try:
        return re.compile(entry["output"].required(str, example='"ready"'), re.MULTILINE)
    except re.error as error:
        raise entry["output"].error(f"is not a regular expression: {error}") from None


def _read_url(entry: Entry, known: Collection[str]) -> Url:
    shape = _URL.fullmatch(checked(entry, known).strip())
    port = int(shape[2]) if shape and shape[2] and shape[2].isdigit() else None
    if not shape or (port is not None and not 0 < port < 65536):
        raise entry.error(
            'must be a path such as "/health", or a URL on this machine '
            'such as "http://localhost:3000/health"'
        )
    return Url(shape[1] or "localhost", port, shape[3] or "/")
