"""Starts another program, and ends it together with all that it has started."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from pytest_publishrace.clock import monotonic

GRACE = 3.0
"""Seconds between one signal and the next."""
_MARK = "PUBLISHRACE_FAMILY"
_POLITELY = (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL)


def new_mark() -> str:
    """It names a family even before that has started."""
    return os.urandom(8).hex()


class Process(subprocess.Popen[bytes]):
    """In a session of its own, so Ctrl-C reaches only us, and we end it in good order."""

    def __init__(
        self, command: Sequence[str | Path], env: Mapping[str, str], mark: str = "", **options: Any
    ) -> None:
        __tracebackhide__ = True  # A traceback shows arguments, and these hold passwords.
        mark = mark or new_mark()
        super().__init__(command, env={**env, _MARK: mark}, start_new_session=True, **options)
        self.family = f"{mark} {self.pid} {psutil.Process(self.pid).create_time()}"

    def finish(self, timeout: float) -> int | None:
        """Its exit status, or None if it outlasted the timeout and was killed."""
        with suppress(subprocess.TimeoutExpired):
            return self.wait(timeout)
        self.kill_family()
        return None

    def kill_family(self) -> None:
        end(lambda: _members(self.family), [signal.SIGKILL] * 2)
        self.poll()

    def ending(self) -> str | None:
        """How it ended. A wrapper that leaves a server behind and exits with 0 has not."""
        code = self.poll()
        if code is None or (code == 0 and _members(self.family)):
            return None
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def listening(self) -> list[str]:
        found = set()
        for member in _members(self.family):
            with suppress(psutil.Error):
                sockets = member.net_connections("tcp")
                found |= {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}
        return sorted(f"{host} port {port}" for host, port in found)


def end_family(*families: str) -> None:
    """Each is a process's `family`, or only its mark."""
    end(lambda: {member for family in families for member in _members(family)}, _POLITELY)


def end(find: Callable[[], Iterable[psutil.Process]], signals: Iterable[int]) -> None:
    """Send one signal after the other, for as long as some of these processes are left."""
    left: set[psutil.Process] = set()
    for number in signals:
        # A supervisor may start new workers while the old ones end, so each round looks again.
        if not (left := set(filter(_lives, {*left, *find()}))):
            return
        for process in left:
            with suppress(psutil.Error):
                process.send_signal(number)
                process.resume()
        # Not wait_procs, which waits out a zombie that a container's first process never reaps.
        deadline = monotonic() + GRACE
        while any(map(_lives, left)) and monotonic() < deadline:
            time.sleep(0.005)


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
