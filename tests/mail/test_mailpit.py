import smtplib
import socket

import httpx
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.mail import Mailpit, lease_alias
from tests.mail import programs
from tests.mail.letters import letter, send


def test_mail_is_found_beyond_the_first_page_and_stays_unread(mailpit, inbox):
    with Mailpit(mailpit.url + "/") as source:
        lease = lease_alias(source, inbox)
        with smtplib.SMTP(mailpit.host, mailpit.port, "localhost") as smtp:
            for to in [lease.address] + [inbox] * 55:
                smtp.sendmail("app@example.test", to, letter(to))
        mail = lease.assert_exactly_one("Report", within=0)
    listed = httpx.get(f"{mailpit.url}/api/v1/messages?limit=100").json()["messages"]
    assert [each["Read"] for each in listed if each["ID"] == mail.id] == [False]


def test_a_login_and_a_web_root(mailpit, inbox, tmp_path, monkeypatch):
    (tmp_path / "users").write_text("checks:sesame\n")
    monkeypatch.setenv("PUBLISHRACE_MAIL_PASSWORD", "sesame")
    with programs.mailpit("--ui-auth-file", tmp_path / "users", "--webroot", "pit") as guarded:
        with Mailpit(f"{guarded.url}/pit", "checks") as source:
            lease = lease_alias(source, inbox)
            send(guarded, lease.address)
            assert lease.wait_for("Report", 20)
        for path, reason in ("/pit", "HTTP 401"), ("", "does not answer as Mailpit"):
            with (
                Mailpit(guarded.url + path) as source,
                pytest.raises(PublishraceError, match=reason),
            ):
                lease_alias(source, inbox)


def test_a_server_that_is_down_is_no_miss(inbox):
    with socket.socket() as closed:
        closed.bind((programs.HOST, 0))
        url = f"http://{programs.HOST}:{closed.getsockname()[1]}"
        with Mailpit(url) as source, pytest.raises(PublishraceError, match="Connect"):
            lease_alias(source, inbox, window=0.05)
