"""`publishrace mail check`, for cron: JSON lines on standard output, and three exit codes."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from pytest_publishrace.errors import MailNotFound, PublishraceError
from pytest_publishrace.mail import hooks, options
from pytest_publishrace.mail.children import Stopped, stopped_by_signals
from pytest_publishrace.mail.lease import Lease, log
from pytest_publishrace.mail.message import Mail
from pytest_publishrace.mail.miss import CheckFailed, stamp

LOG_FORMAT = 1
ARRIVED, MISSED, COULD_NOT_RUN = 0, 1, 2


def main(argv: Sequence[str]) -> int:
    known: dict[str, object] = {}
    with _json_lines():
        try:
            with stopped_by_signals(), ExitStack() as stack:
                chosen = options.parse(argv)
                lease = stack.enter_context(options.take_lease(chosen, stack))
                known = {"lease_id": lease.id, "inbox_id": lease.inbox_id}
                received = _check(chosen, lease).received_at
        except (MailNotFound, CheckFailed) as error:
            return _finish(MISSED, "missed", known, cause=error.cause, message=str(error))
        except (Exception, Stopped) as error:  # Python's own status for these would say "missed"
            expected = isinstance(error, PublishraceError | Stopped)
            message = str(error) if expected else f"{type(error).__name__}: {error}"
            cause = getattr(error, "cause", "error")
            return _finish(COULD_NOT_RUN, "could_not_run", known, cause=cause, message=message)
        return _finish(ARRIVED, "arrived", known, received_at=received.isoformat())


def _check(chosen: argparse.Namespace, lease: Lease) -> Mail:
    wanted = {"subject": chosen.subject, "sender": chosen.sender, "body": chosen.body}
    hooks.send(chosen.command, lease)
    mail = lease.wait_for(**wanted)
    try:
        if chosen.then:  # at once, since a code may not last as long as the window
            hooks.follow_up(chosen.then, lease, mail, chosen.then_timeout)
    except CheckFailed:
        if chosen.exactly_one:  # a second mail often voids the link of the first
            lease.assert_exactly_one(within=0, **wanted)
        raise
    if chosen.exactly_one:
        lease.assert_exactly_one(**wanted)
    if chosen.delete:
        try:
            lease.delete(**wanted)
        except PublishraceError as error:  # must not hide the check's verdict
            log.warning("the mail was not deleted: %s", error)
            _tell(f"the mail was not deleted: {error}")
    return mail


def _finish(status: int, result: str, known: dict[str, object], **facts: object) -> int:
    fields = {"event": "result", **known, "result": result, "status": status, **facts}
    log.info(result, extra={"fields": fields})
    if "message" in facts:
        _tell(str(facts["message"]))
    return status


def _tell(message: str) -> None:
    """Cron mails standard error to the crontab's owner."""
    lines = (line if line.isprintable() else repr(line) for line in message.split("\n"))
    print("publishrace:", "\n".join(lines), file=sys.stderr)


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
