"""A command of the user's, with all that it starts: none of it outlives the test run."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from pytest_publishrace.postgres.servers.janitor import if_killed

GRACE = 3.0
"""Seconds between SIGTERM and SIGKILL."""
_MARK = "PUBLISHRACE_FAMILY"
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


class Process:
    def __init__(self, child: subprocess.Popen[bytes], family: str) -> None:
        self._child = child
        self._family = family

    def wait(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        return self._child.returncode

    def ending(self) -> str | None:
        """How it ended. A wrapper that leaves a server behind and exits with 0 has not."""
        code = self._child.poll()
        if code is None or (code == 0 and _members(self._family)):
            return None
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def listening(self) -> list[str]:
        found = set()
        for member in _members(self._family):
            with suppress(psutil.Error):
                sockets = member.net_connections("tcp")
                found |= {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}
        return sorted(f"{host} port {port}" for host, port in found)


@contextmanager
def new_output() -> Iterator[Output]:
    with tempfile.TemporaryFile("a+b") as file:
        yield Output(file)


@contextmanager
def running(
    arguments: Sequence[str], folder: Path, env: Mapping[str, str], out: Output, errors: Output
) -> Iterator[Process]:
    __tracebackhide__ = True
    mark = os.urandom(8).hex()
    with if_killed(end_family, mark):
        child = subprocess.Popen(
            arguments,
            cwd=folder,
            env={**env, _MARK: mark},
            stdin=subprocess.PIPE,  # Left open: some watchers exit when their input ends.
            stdout=out.file,
            stderr=errors.file,
            start_new_session=True,
        )
        family = f"{mark} {child.pid} {psutil.Process(child.pid).create_time()}"
        with if_killed(end_family, family), child:
            try:
                yield Process(child, family)
            finally:
                end_family(family)


def end_family(family: str) -> None:
    members = _members(family)
    # A supervisor may start new workers while the old ones end, so each round looks again.
    for ending in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        if not members:
            return
        for member in members:
            with suppress(psutil.Error):
                member.send_signal(ending)
        deadline = time.monotonic() + GRACE
        while any(map(_lives, members)) and time.monotonic() < deadline:
            time.sleep(0.01)
        members = _members(family) | set(filter(_lives, members))


def _members(family: str) -> set[psutil.Process]:
    """A daemon leaves the session and setproctitle wipes the environment, so either counts."""
    mark, *leader = family.split()
    session = int(leader[0]) if leader else None
    with suppress(psutil.Error):
        if session and abs(psutil.Process(session).create_time() - float(leader[1])) > 2:
            session = None  # The number has gone to a stranger.
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if os.getsid(pid) == session or process.environ().get(_MARK) == mark:
                found |= {process, *process.children(recursive=True)}
    return set(filter(_lives, found))


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
