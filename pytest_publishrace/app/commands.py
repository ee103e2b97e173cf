"""A command of the user's, with all that it starts: none of it outlives the test run."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pytest_publishrace.postgres.servers.janitor import if_killed
from pytest_publishrace.processes import Process, end_family, new_mark

_MOST_OUTPUT = 1 << 16


class Output:
    """A file, not a pipe: nobody has to drain it, so a talkative service never blocks."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._taken = 0

    def take(self) -> str:
        """What was written since the last call; of a flood, the last whole lines."""
        end = os.fstat(self.file.fileno()).st_size
        start = max(self._taken, end - _MOST_OUTPUT)
        text = os.pread(self.file.fileno(), end - start, start).decode(errors="replace")
        if start > self._taken:
            text = "[earlier output left out]\n" + text.partition("\n")[2]
        self._taken = end
        return text


@contextmanager
def new_output() -> Iterator[Output]:
    with tempfile.TemporaryFile("a+b") as file:
        yield Output(file)


@contextmanager
def running(
    arguments: Sequence[str], folder: Path, env: Mapping[str, str], out: Output, errors: Output
) -> Iterator[Process]:
    __tracebackhide__ = True
    with if_killed(end_family, mark := new_mark()):
        # Its input is left open: some watchers exit when that ends.
        streams = {"stdin": subprocess.PIPE, "stdout": out.file, "stderr": errors.file}
        process = Process(arguments, env, mark, cwd=folder, **streams)
        with if_killed(end_family, process.family), process:
            try:
                yield process
            finally:
                end_family(process.family)
