"""One start of the service: runs its steps, and sends requests to it."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any

import psycopg
from psycopg.rows import dict_row

from pytest_publishrace.app.client import COOKIES, Client, NoAnswer, cookies_after
from pytest_publishrace.app.commands import Shell
from pytest_publishrace.app.config import ServiceConfig
from pytest_publishrace.app.instances import Instances
from pytest_publishrace.app.placeholders import fill_sql
from pytest_publishrace.app.replies import Reply
from pytest_publishrace.app.steps import Command, Request, Sql, Step
from pytest_publishrace.app.variables import Settings, durations, service_values
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.http import FakeApi
from pytest_publishrace.masking import conceal_named, conceal_token, scrub_output
from pytest_publishrace.templates import Values

__tracebackhide__ = True  # A traceback shows arguments, and these hold passwords.

_ANY_TABLE = """SELECT 1 FROM pg_tables
    WHERE schemaname NOT IN ('pg_catalog', 'information_schema') LIMIT 1"""
_DYING = 0.5
"""Seconds from a server's closed connection to the exit of a wrapper such as npm."""


class Service:
    def __init__(
        self,
        config: ServiceConfig,
        settings: Settings,
        stack: ExitStack,
        api: FakeApi | None = None,
    ) -> None:
        """Closing `stack` stops the service. The table's routes are added to `api`."""
        self.config, self.api = config, api
        self._stack = stack
        self._instances = Instances(config)
        self.assert_running = self._instances.assert_running
        self.origins = [instance.origin for instance in self._instances.web]
        outer = {name: os.environ[name[4:]] for name in config.used if name.startswith("env.")}
        for value in outer.values():
            conceal_token(value)
        own = service_values(settings, self._instances.web[0].port)
        self.values: dict[str, Any] = outer | own | self._instances.ports
        if api:
            self.values["api_url"] = api.url
            config.api.add_to(api, self.origins, lambda: self.values)
        self._shell = Shell(config.folder, config.env, self.values)
        self._client = Client()
        stack.callback(self._client.close)

    def start(self) -> None:
        self.values |= self.run(self.config.migrate)
        self._instances.start(self.values, self._client, self._stack)
        if not self._query("migrate", _ANY_TABLE).parts["row"]:
            raise self._error(
                "the test database has no tables. Either `migrate` is missing, or it and the "
                "service use another database: check the names of the variables in `env`"
            )
        self.values |= self.run(self.config.setup)
        self._client.recent.clear()  # A login's reply is not for the log.

    def log(self) -> str:
        """The service's output and the last requests to it, since the last call."""
        parts, recent = list(self._instances.log()), self._client.recent
        if lines := [recent.popleft() for _ in range(len(recent))]:
            parts.append(scrub_output("\n".join(["The last requests:", *lines])))
        return "\n\n".join(parts)

    def reset(self) -> None:
        self.run(self.config.reset)

    def advance(self, delta: timedelta) -> None:
        self.run(self.config.advance, durations("elapsed", delta.total_seconds()))

    def run(self, steps: Sequence[Step], more: Values | None = None) -> dict[str, Any]:
        """Returns `more` and what the steps saved, which includes their cookies."""
        saved = dict(more or {})
        for step in steps:
            values = self.values | saved
            reply = self._perform(step, values)
            if isinstance(step.action, Request):
                saved[COOKIES] = cookies_after(reply, values)
            for name, place in step.save.items():
                saved[name] = place.read(reply)
                if saved[name] is None:
                    raise self._error(f"{place.key}: there is no {place} in {reply.summary}")
                conceal_named({name: saved[name]})
        return saved

    def send(
        self, request: Request, more: Values, instance: int = 0, patient: bool = False
    ) -> Reply:
        """Any number names an instance: after the last comes the first again."""
        origin = self.origins[instance % len(self.origins)]
        timeout = None if patient else self.config.timeout
        try:
            return self._client.send(origin, request, {**self.values, **more}, timeout)
        except NoAnswer:
            self.assert_running(within=_DYING)
            raise

    def _perform(self, step: Step, values: Values) -> Reply:
        match step.action:
            case Request():
                reply = self.send(step.action, values)
                if reply.parts["status"] >= 400:
                    raise reply.refusal(
                        str(self._error(f"{step.key} was refused: {reply.summary}"))
                    )
                return reply
            case Sql(text, has_placeholders):
                return self._query(step.key, fill_sql(text, values) if has_placeholders else text)
            case Command():
                printed = self._shell.run(step.key, step.action, values, self.config.timeout)
                parts = {"output": printed}
                with suppress(ValueError):
                    parts["output"] = json.loads(printed)
                return Reply(parts, f"the command's output, {printed[-300:]!r}")

    def _query(self, key: str, sql: str) -> Reply:
        url = self.values["database_url"]
        try:
            with psycopg.connect(url, autocommit=True, row_factory=dict_row) as connection:
                connection.execute(f"SET statement_timeout = {int(self.config.timeout * 1000)}")
                cursor = connection.execute(sql.encode())
                while cursor.nextset():
                    pass
                row = cursor.fetchone() if cursor.description else None
        except psycopg.Error as error:
            raise self._error(f"the SQL of {key} failed: {error}") from None
        summary = f"the last statement's first row (columns: {', '.join(row or ['none'])})"
        return Reply({"row": json.loads(json.dumps(row, default=str))}, summary)

    def _error(self, problem: str) -> PublishraceError:
        return PublishraceError("\n".join([scrub_output(problem), *self._instances.log()]))
