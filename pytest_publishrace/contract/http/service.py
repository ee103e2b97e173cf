"""One start of the service: runs its commands, its SQL and the requests to it."""

import json
import os
import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.rows import dict_row

from pytest_publishrace import templates
from pytest_publishrace.app.client import Client
from pytest_publishrace.app.commands import Output, new_output, running
from pytest_publishrace.app.placeholders import fill_command, fill_sql
from pytest_publishrace.app.replies import Reply
from pytest_publishrace.app.steps import Command, Request, Sql, Step
from pytest_publishrace.app.variables import Settings, service_values
from pytest_publishrace.contract.http.config import Config
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import conceal_named, conceal_token, scrub_output
from pytest_publishrace.processes import Process
from pytest_publishrace.templates import Values

__tracebackhide__ = True  # A traceback shows arguments, and these hold passwords.

# A developer's own database settings must not win over the test database.
_NOT_INHERITED = re.compile(r"DATABASE_URL|PG[A-Z]+")
_ANY_TABLE = """SELECT 1 FROM pg_tables
    WHERE schemaname NOT IN ('pg_catalog', 'information_schema') LIMIT 1"""


class Service:
    def __init__(self, config: Config, settings: Settings, stack: ExitStack) -> None:
        self._config = config
        self._stack = stack
        self._output = stack.enter_context(new_output())
        self._process: Process | None = None
        port = _free_port(config)
        outer = {name: os.environ[name[4:]] for name in config.used if name.startswith("env.")}
        self.values = {**outer, **service_values(settings, port)}
        self._env = {
            **{
                name: text
                for name, text in os.environ.items()
                if not _NOT_INHERITED.fullmatch(name)
            },
            "PYTHONUNBUFFERED": "1",
            **dict.fromkeys(("no_proxy", "NO_PROXY"), _no_proxy()),
            **{name: templates.fill(text, self.values) for name, text in config.env.items()},
        }
        conceal_named({**self._env, **self.values})
        for value in outer.values():
            conceal_token(value)
        self._client = Client(f"http://{config.host}:{port}")
        stack.callback(self._client.close)

    def start(self) -> None:
        self.values |= self.run(self._config.migrate, {})
        self._process = self._stack.enter_context(
            self._spawn("start", self._config.start, self.values, self._output)
        )
        self._wait_until_ready(self._process)
        if not self._query("migrate", _ANY_TABLE).parts["row"]:
            raise self._error(
                "the test database has no tables. Either `migrate` is missing, or it and the "
                "service use another database: check the names of the variables in `env`"
            )
        self.values |= self.run(self._config.setup, {})
        self._client.recent.clear()  # A login's reply is not for the log.

    def log(self) -> str:
        """The service's output and the last requests to it, since the last call."""
        lines, recent = [self._output.take().rstrip()], self._client.recent
        if recent:
            lines += ["", "The last requests:", *(recent.popleft() for _ in range(len(recent)))]
        return scrub_output("\n".join(lines).strip())

    def run(self, steps: Sequence[Step], more: Values) -> dict[str, Any]:
        """Returns `more` and what the steps saved."""
        saved = dict(more)
        for step in steps:
            reply = self._perform(step, {**self.values, **saved})
            for name, place in step.save.items():
                saved[name] = place.read(reply)
                if saved[name] is None:
                    raise self._error(f"{place.key}: there is no {place} in {reply.summary}")
            conceal_named(saved)
        return saved

    def send(self, request: Request, more: Values, patient: bool = False) -> Reply:
        timeout = None if patient else self._config.timeout
        try:
            return self._client.send(request, {**self.values, **more}, timeout)
        except PublishraceError as error:
            if self._process and (ending := self._process.ending()):
                raise PublishraceError(f"{error}. The service {ending}") from None
            raise

    def _perform(self, step: Step, values: Values) -> Reply:
        match step.action:
            case Request():
                reply = self.send(step.action, values)
                if reply.parts["status"] >= 400:
                    raise self._error(f"{step.key} was refused: {reply.summary}")
                return reply
            case Sql(text, has_placeholders):
                filled = fill_sql(text, values) if has_placeholders else text
                return self._query(step.key, filled)
            case Command():
                return self._command(step.key, step.action, values)

    def _query(self, key: str, sql: str) -> Reply:
        url = self.values["database_url"]
        try:
            with psycopg.connect(url, autocommit=True, row_factory=dict_row) as connection:
                connection.execute(f"SET statement_timeout = {int(self._config.timeout * 1000)}")
                cursor = connection.execute(sql.encode())
                while cursor.nextset():
                    pass
                row = cursor.fetchone() if cursor.description else None
        except psycopg.Error as error:
            raise self._error(f"the SQL of {key} failed: {error}") from None
        summary = f"the last statement's first row (columns: {', '.join(row or ['none'])})"
        return Reply({"row": json.loads(json.dumps(row, default=str))}, summary)

    def _command(self, key: str, command: Command, values: Values) -> Reply:
        with new_output() as output:
            with self._spawn(key, command, values, output) as process:
                code = process.finish(self._config.timeout)
            printed = output.take().strip()
        if code != 0:
            late = f"did not end within {self._config.timeout:g} s (`timeout`)"
            how = late if code is None else f"exited with status {code}"
            raise self._error(f"the command of {key} {how}\n{printed}".strip())
        parts = {"output": printed}
        with suppress(ValueError):
            parts["output"] = json.loads(printed)
        return Reply(parts, f"the command's output, {printed[-300:]!r}")

    @contextmanager
    def _spawn(self, key: str, command: Command, values: Values, out: Output) -> Iterator[Process]:
        arguments, variables = fill_command(command.line, values)
        env = {**self._env, **variables}
        with ExitStack() as stack:
            try:
                launch = running(arguments, self._config.folder, env, out, self._output)
                process = stack.enter_context(launch)
            except (OSError, ValueError) as error:
                raise self._error(f"the command of {key} cannot be run: {error}") from None
            yield process

    def _wait_until_ready(self, process: Process) -> None:
        path = templates.fill_url(self._config.ready, self.values)
        deadline = time.monotonic() + self._config.timeout
        while problem := self._client.not_ready(path, max(deadline - time.monotonic(), 0.5)):
            if ending := process.ending():
                raise self._error(f"the service {ending} before it was ready")
            if time.monotonic() > deadline:
                raise self._error(
                    f"the service was not ready within {self._config.timeout:g} s (`timeout`): "
                    f"{problem}. It listens on {', '.join(process.listening()) or 'no port'}"
                )
            time.sleep(0.02)

    def _error(self, problem: str) -> PublishraceError:
        if output := self._output.take().rstrip():
            problem += f"\nThe service's output:\n{output}"
        return PublishraceError(scrub_output(problem))


def _free_port(config: Config) -> int:
    if config.port is None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return int(probe.getsockname()[1])
    with suppress(OSError), socket.create_connection((config.host.strip("[]"), config.port), 1):
        raise PublishraceError(
            f"port {config.port} is in use, so the checks would reach another program. "
            "Stop that one, or give the service {port} and write `ready` as a path"
        )
    return config.port


def _no_proxy() -> str:
    inherited = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return ",".join(filter(None, [inherited, "127.0.0.1", "localhost"]))
