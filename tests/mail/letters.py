"""Write and send mail as an application would."""

import re
import shlex
import smtplib
import sys
from datetime import UTC, datetime
from email import policy
from email.message import EmailMessage
from pathlib import Path

import pytest

from pytest_publishrace import MailNotFound
from pytest_publishrace.mail import Mail
from tests.mail import sender

PUBLISHRACE = Path(sys.executable).with_name("publishrace")


def letter(to, subject="Report", body="All is well.", **headers):
    message = EmailMessage(policy.SMTP)
    message["From"] = "app@example.test"
    if to:
        message["To"] = to
    message["Subject"] = subject
    for name, value in headers.items():
        message[name.replace("_", "-")] = value
    message.set_content(body)
    return message.as_bytes()


def parsed(raw):
    now = datetime.now(UTC)
    return Mail(raw if isinstance(raw, bytes) else raw.encode(), now, now, "box", "1")


def post(server, raw, *recipients):
    with smtplib.SMTP(server.host, server.port, local_hostname="localhost", timeout=20) as smtp:
        smtp.sendmail("app@example.test", recipients, raw)


def send(server, to, subject="Report", **headers):
    post(server, letter(to, subject, **headers), to)


def miss(lease, subject="Report", timeout=0, **wanted):
    with pytest.raises(MailNotFound) as caught:
        lease.wait_for(subject, timeout, **wanted)
    return caught.value


def sending(port, subject):
    """The end of a `publishrace mail check` command line."""
    return ["--", sys.executable, "-IS", sender.__file__, str(port), subject]


def documented(command, source):
    """The options of the manual's example that runs this command, on another source."""
    page = (Path(__file__).parents[2] / "docs" / "mail-check.md").read_text().replace("\\\n", "")
    (options,) = re.findall(rf"publishrace mail check +--imap \S+ (.*) -- {command}", page)
    return shlex.split(f"{source} {options}")
