"""The three commands that a check may run, and what each of them is given."""

import base64
import json
import re
import sys
from collections.abc import Sequence
from tempfile import TemporaryFile

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import children, mime
from pytest_publishrace.mail.filter import Cause
from pytest_publishrace.mail.lease import Lease
from pytest_publishrace.mail.masking import without
from pytest_publishrace.mail.message import Mail
from pytest_publishrace.mail.miss import CheckFailed
from pytest_publishrace.masking import MASK

MAIL_FORMAT = 1
_TOKEN_TIME = 30


def send(command: Sequence[str], lease: Lease) -> None:
    children.run("sending", command, _variables(lease), lease.remaining, "the window")


def follow_up(command: Sequence[str], lease: Lease, mail: Mail, timeout: float) -> None:
    """The mail goes to standard input: arguments and the environment show in process lists."""
    raw = base64.b64encode(mail.raw).decode()
    with TemporaryFile() as given, TemporaryFile() as said:
        given.write(json.dumps(_as_data(mail) | {"raw": raw}).encode() + b"\n")
        given.seek(0)
        try:
            children.run(
                "follow-up",
                command,
                _variables(lease),
                timeout,
                "--then-timeout",
                stdin=given,
                stdout=said,
                stderr=said,
            )
        except children.Failed as error:
            raise CheckFailed(f"The mail came, but {error}.", Cause.FOLLOW_UP_FAILED) from None
        finally:
            # An HTTP client's complaint quotes the link, and cron mails or logs it.
            said.seek(0)
            output = mime.decode(said.read()).replace(raw, MASK)
            sys.stderr.write(without(output, mail.links, mail.codes))


def token(command: Sequence[str], user: str) -> str:
    with TemporaryFile() as said:
        variables = {"PUBLISHRACE_MAIL_USER": user}
        children.run("token", command, variables, _TOKEN_TIME, f"{_TOKEN_TIME} s", stdout=said)
        said.seek(0)
        text = mime.decode(said.read()).strip()
    if not re.fullmatch(r"[!#-z|~]+", text):  # never quoted: the token may be in it
        raise PublishraceError("the token command must print the token alone: no quotes, no JSON")
    return text


def _variables(lease: Lease) -> dict[str, str]:
    return {
        "PUBLISHRACE_MAIL_ADDRESS": lease.address,
        "PUBLISHRACE_MAIL_LABEL": lease.label,
        "PUBLISHRACE_MAIL_LEASE_ID": lease.id,
    }


def _as_data(mail: Mail) -> dict[str, object]:
    return {
        "format": MAIL_FORMAT,
        **{
            key: getattr(mail, key)
            for key in ("links", "codes", "subject", "sender", "text", "html")
        },
        "received_at": mail.received_at.isoformat(),
        "attachments": [
            {
                "filename": each.filename,
                "content_type": each.content_type,
                "size": len(each.content),
            }
            for each in mail.attachments
        ],
    }
