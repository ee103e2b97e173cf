"""Run a user's command: with no shell, none of our secrets, and a time limit."""

import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, NoReturn

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import credentials
from pytest_publishrace.processes import Process

Stream = IO[bytes] | int
_STANDARD_ERROR = 2


class Stopped(BaseException):
    """Not an Exception, so that nothing on the way retries or swallows it."""


class Failed(PublishraceError):
    """The command started, and did not succeed."""


def run(
    name: str,
    command: Sequence[str],
    variables: Mapping[str, str],
    timeout: float,
    limit: str,
    *,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = _STANDARD_ERROR,  # ours stays pure JSON
    stderr: Stream = _STANDARD_ERROR,
) -> None:
    """`name` and `limit` are the words for the command and for its timeout."""
    environment = credentials.environment_without_secrets() | dict(variables)
    with ExitStack() as cleanup:
        caught: list[int] = []
        # Stopping inside Popen would lose the child, so a signal waits until it can be killed.
        with _on_signals(lambda number, _: caught.append(number)):
            try:
                child = Process(command, environment, stdin=stdin, stdout=stdout, stderr=stderr)
            except OSError as error:
                raise PublishraceError(
                    f"cannot start the {name} command: {error.strerror}"
                ) from None
            cleanup.callback(_kill, child)
        for number in caught:
            signal.raise_signal(number)
        status = child.finish(max(timeout, 0))
    if status is None:
        raise Failed(f"the {name} command outlasted {limit}, and was killed")
    if status:
        raise Failed(f"the {name} command failed with status {status}")


@contextmanager
def stopped_by_signals() -> Iterator[None]:
    """A signal raises `Stopped`, which ends the child and releases the lease on its way."""

    def stop(number: int, _: object) -> NoReturn:
        raise Stopped(f"stopped by {signal.Signals(number).name}")

    with _on_signals(stop):
        yield


def _kill(child: Process) -> None:
    if child.returncode is None:  # one that has ended may have left a delivery running
        child.kill_family()


@contextmanager
def _on_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
