"""`publishrace mail check`, for cron: JSON lines on standard output, and three exit codes."""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import NoReturn

from pytest_publishrace.errors import MailNotFound, PublishraceError
from pytest_publishrace.mail import credentials, options
from pytest_publishrace.mail.filter import stamp
from pytest_publishrace.mail.lease import Lease, log

LOG_FORMAT = 1
ARRIVED, MISSED, COULD_NOT_RUN = 0, 1, 2


class _Stopped(BaseException):
    """Not an Exception, so that nothing on the way retries or swallows it."""


def main(argv: Sequence[str]) -> int:
    known: dict[str, object] = {}
    with _json_lines():
        try:
            with _on_signals(_stop), ExitStack() as stack:
                chosen = options.parse(argv)
                lease = stack.enter_context(options.take_lease(chosen, stack))
                known = {"lease_id": lease.id, "inbox_id": lease.inbox_id}
                _send(chosen.command, lease)
                received = lease.wait_for(chosen.subject).received_at
        except MailNotFound as error:
            return _finish(MISSED, "missed", known, cause=error.cause, message=str(error))
        except (Exception, _Stopped) as error:  # Python's own status for these would say "missed"
            expected = isinstance(error, PublishraceError | _Stopped)
            message = str(error) if expected else f"{type(error).__name__}: {error}"
            cause = getattr(error, "cause", "error")
            return _finish(COULD_NOT_RUN, "could_not_run", known, cause=cause, message=message)
        return _finish(ARRIVED, "arrived", known, received_at=received.isoformat())


def _send(command: Sequence[str], lease: Lease) -> None:
    environment = credentials.environment_without_secrets() | {
        "PUBLISHRACE_MAIL_ADDRESS": lease.address,
        "PUBLISHRACE_MAIL_LABEL": lease.label,
        "PUBLISHRACE_MAIL_LEASE_ID": lease.id,
    }
    with ExitStack() as cleanup:
        caught: list[int] = []
        # Stopping inside Popen would lose the child, so a signal waits until it can be killed.
        with _on_signals(lambda number, _: caught.append(number)):
            sender = _start(command, environment)
            cleanup.callback(_kill, sender)
        for number in caught:
            signal.raise_signal(number)
        try:
            status = sender.wait(max(lease.remaining, 0))
        except subprocess.TimeoutExpired:
            raise PublishraceError(
                "the sending command outlasted the window, and was killed"
            ) from None
    if status:
        raise PublishraceError(f"the sending command failed with status {status}")


def _start(command: Sequence[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        # Its output goes to standard error, which keeps standard output pure JSON.
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=2, process_group=0
        )
    except OSError as error:
        raise PublishraceError(f"cannot start the sending command: {error.strerror}") from None


def _kill(sender: subprocess.Popen[bytes]) -> None:
    if sender.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(sender.pid, signal.SIGKILL)
        sender.wait()


def _finish(status: int, result: str, known: dict[str, object], **facts: object) -> int:
    fields = {"event": "result", **known, "result": result, "status": status, **facts}
    log.info(result, extra={"fields": fields})
    if "message" in facts:  # cron mails this to the crontab's owner
        lines = str(facts["message"]).split("\n")
        text = "\n".join(line if line.isprintable() else repr(line) for line in lines)
        print(f"publishrace: {text}", file=sys.stderr)
    return status


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {"event": "warning", "message": record.getMessage()})
        time = stamp(datetime.fromtimestamp(record.created, UTC))
        return json.dumps({"format": LOG_FORMAT, "time": time, **fields})


@contextmanager
def _json_lines() -> Iterator[None]:
    handler, level = logging.StreamHandler(sys.stdout), log.level
    handler.setFormatter(_Json())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _stop(number: int, _: object) -> NoReturn:
    """A signal ends the sender and releases the lease."""
    raise _Stopped(f"stopped by {signal.Signals(number).name}")


@contextmanager
def _on_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
