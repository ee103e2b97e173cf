"""A command of the user's, with all that it starts: none of it outlives the test run."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pytest_publishrace.app.placeholders import fill_command
from pytest_publishrace.app.steps import Command
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import conceal_named, scrub_output
from pytest_publishrace.postgres.servers.janitor import if_killed
from pytest_publishrace.processes import Process, end_family, new_mark
from pytest_publishrace.templates import Values, fill

__tracebackhide__ = True  # A traceback shows arguments, and these hold passwords.

_MOST_OUTPUT = 1 << 16
# A developer's own database settings must not win over the test database.
_NOT_INHERITED = re.compile(r"DATABASE_URL|PG[A-Z]+")


class Output:
    """A file, not a pipe: nobody has to drain it, so a talkative service never blocks."""

    def __init__(self, polled: str = "") -> None:
        """Lines about a GET of the path `polled` are our own doing, and are left out."""
        self.file = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by __exit__)
        self._taken = 0
        path = re.escape(polled.partition("?")[0])
        self._poll = re.compile(rf"""(?=.*\bGET\b)(?=.*(?<![^\s"'=]){path}(?![^\s"'?,]))""")
        self._is_polled = bool(polled)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def take(self) -> str:
        """What was written since the last call; of a flood, the last whole lines."""
        end = self._size()
        start = max(self._taken, end - _MOST_OUTPUT)
        text = self._read(start, end)
        if start > self._taken:
            text = "[earlier output left out]\n" + text.partition("\n")[2]
        self._taken = end
        return text

    def whole(self) -> str:
        return self._read(0, self._size())

    def without_polls(self, text: str) -> list[str]:
        """The lines to show, which have no secrets either."""
        lines = scrub_output(text).rstrip().splitlines()
        return [line for line in lines if not (self._is_polled and self._poll.match(line))]

    def _size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def _read(self, start: int, end: int) -> str:
        return os.pread(self.file.fileno(), end - start, start).decode(errors="replace")


class Shell:
    """Where commands run, and with which variables."""

    def __init__(self, folder: Path, env: Mapping[str, object], values: Values) -> None:
        proxies = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        no_proxy = ",".join(filter(None, [proxies, "127.0.0.1", "localhost"]))
        self._folder = folder
        self._env = {
            **{
                name: text
                for name, text in os.environ.items()
                if not _NOT_INHERITED.fullmatch(name)
            },
            **{"PYTHONUNBUFFERED": "1", "no_proxy": no_proxy, "NO_PROXY": no_proxy},
            **{name: fill(text, values) for name, text in env.items()},
        }
        conceal_named(self._env)

    @contextmanager
    def running(
        self, key: str, command: Command, values: Values, out: Output, errors: Output
    ) -> Iterator[Process]:
        arguments, variables = fill_command(command.line, values)
        # Its input is left open: some watchers exit when that ends.
        streams = {"stdin": subprocess.PIPE, "stdout": out.file, "stderr": errors.file}
        with if_killed(end_family, mark := new_mark()):
            try:
                process = Process(
                    arguments, self._env | variables, mark, cwd=self._folder, **streams
                )
            except (OSError, ValueError) as error:
                problem = scrub_output(f"the command of {key} cannot be run: {error}")
                raise PublishraceError(problem) from None
            with if_killed(end_family, process.family), process:
                try:
                    yield process
                finally:
                    end_family(process.family)

    def run(self, key: str, command: Command, values: Values, timeout: float) -> str:
        """Its standard output. It must exit with 0."""
        with Output() as out, Output() as errors:
            with self.running(key, command, values, out, errors) as process:
                code = process.finish(timeout)
            printed = out.take().strip()
            if code == 0:
                return printed
            late = f"did not end within {timeout:g} s (`timeout`)"
            how = late if code is None else f"exited with status {code}"
            lines = [f"the command of {key} {how}", printed, errors.take().rstrip()]
            raise PublishraceError(scrub_output("\n".join(filter(None, lines))))
