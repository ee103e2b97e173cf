"""Cleans up after a run that was killed before it could do so itself."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# A shell waits, because it costs nothing. Python starts only if the pipe closes without a word.
_WAIT = 'read -r word || exec "$@"'
_CALL = """
import importlib, os, sys
sys.path.append(sys.argv[1])
getattr(importlib.import_module(sys.argv[2]), sys.argv[3])(os.environ["PUBLISHRACE_LEFTOVER"])
"""
_signs_of_life: set[int] = set()


@contextmanager
def if_killed(clean: Callable[[str], object], leftover: str) -> Iterator[None]:
    """Have another process call `clean(leftover)` should this one die inside the block."""
    __tracebackhide__ = True
    package_home = Path(__file__).parents[3]
    call = [sys.executable, "-P", "-c", _CALL, str(package_home), clean.__module__, clean.__name__]
    reader, writer = os.pipe()
    with ExitStack() as afterwards, sign_of_life(writer):
        with open(reader) as stdin:
            janitor = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT, "publishrace-janitor", *call],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # Not an argument, which other users could read: it may hold a password.
                env={**os.environ, "PUBLISHRACE_LEFTOVER": leftover},
                cwd="/",
                start_new_session=True,
            )
        afterwards.callback(_reap, janitor)
        yield
        # An exception, such as Ctrl-C, may have cut the clean-up short. The janitor then looks too.
        with suppress(BrokenPipeError):
            os.write(writer, b"done\n")


@contextmanager
def sign_of_life(descriptor: int) -> Iterator[None]:
    """Own a descriptor whose closing tells others that this process is gone."""
    _signs_of_life.add(descriptor)
    try:
        yield
    finally:
        if descriptor in _signs_of_life:
            _signs_of_life.remove(descriptor)
            os.close(descriptor)


def _reap(janitor: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        janitor.wait(10)


def _close_in_child() -> None:
    # An application's forked worker may outlive the run, and must not keep it looking alive.
    while _signs_of_life:
        os.close(_signs_of_life.pop())


os.register_at_fork(after_in_child=_close_in_child)
