"""Write and send mail as an application would."""

import smtplib
import sys
from datetime import UTC, datetime
from email import policy
from email.message import EmailMessage

import pytest

from pytest_publishrace import MailNotFound
from pytest_publishrace.mail import Mail
from tests.mail import sender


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


def miss(lease, subject="Report", timeout=0):
    with pytest.raises(MailNotFound) as caught:
        lease.wait_for(subject, timeout)
    return caught.value


def sending(port, subject):
    """The end of a `publishrace mail check` command line."""
    return ["--", sys.executable, "-IS", sender.__file__, str(port), subject]
