import logging
import subprocess
import sys

import pytest

from pytest_publishrace import MailNotFound, PublishraceError
from pytest_publishrace.mail import lease_alias, lease_shared
from tests.mail.letters import miss, post, send


def test_late_mail_says_how_late(mail_server):
    lease = mail_server.lease(window=60)
    mail_server.delay(900)
    send(mail_server, lease.address)
    mail_server.advance(1000)
    error = miss(lease, timeout=3000)
    assert error.cause == "after_window"
    assert "outside the window, 14 min" in str(error)


def test_mail_that_came_in_time_counts_after_the_window(mail_server):
    lease = mail_server.lease(window=60)
    send(mail_server, lease.address)
    mail_server.advance(100)
    assert lease.wait_for("Report").subject == "Report"


def test_an_expired_or_released_lease_cannot_vouch_for_silence(mail_server):
    expired, released = mail_server.lease(window=60), mail_server.lease()
    released.release()
    mail_server.advance(100)
    for lease, cause in (expired, "expired"), (released, "no_lease"):
        assert miss(lease, timeout=3000).cause == cause
        with pytest.raises(MailNotFound, match=rf"\({cause}\)"):
            lease.assert_no_mail()


def test_a_match_is_logged_with_its_ids_and_time(mail_server, caplog):
    caplog.set_level(logging.INFO, "publishrace.mail")
    with mail_server.lease() as lease:
        post(mail_server, b"Subject: =?utf-8?q?Report=1B[2J=0Aforged?=\r\n\r\n", lease.address)
        mail = lease.wait_for("Report")
        miss(lease, "Invoice")
    assert [each.event for each in caplog.records] == ["leased", "matched", "missed", "released"]
    matched = caplog.records[1]
    assert (matched.lease_id, matched.inbox_id) == (lease.id, "inbox@example.test")
    assert matched.received_at == mail.received_at.isoformat()
    assert all(message.isprintable() for message in caplog.messages)


@pytest.mark.parametrize(
    ("take", "reason"),
    [
        (lambda s: lease_alias(s, "x" * 45 + "@example.test"), "65 octets"),
        (lambda s: lease_alias(s, "a@example.test", separator="@"), "separator"),
        (lambda s: lease_shared(s, "a@example.test\r\nBcc: b@example.test"), "plain address"),
        (lambda s: lease_shared(s, "a@example.test", window=0), "window"),
        (lambda s: s.lease().wait_for(timeout=-1), "timeout"),
        (lambda s: s.lease().wait_for(5), "subject"),
    ],
)
def test_bad_input_is_refused(mail_server, take, reason):
    with pytest.raises(PublishraceError, match=reason):
        take(mail_server)


def test_the_library_needs_no_pytest():
    code = "from pytest_publishrace.mail import *; import sys; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("subject", "shown"),
    [
        ("482913 is your code", "*** is your code"),
        ("Code: 482 913", "Code: ***"),
        ("Slack confirmation code: QXT-PLM", "Slack confirmation code: ***"),
        ("Tunnuksesi on x7Kp2q", "Tunnuksesi on ***"),
        ("验证码482913。", "验证码***。"),
        ("Open https://app.test/r/abc?t=d now", "Open https://app.test/*** now"),
        ("Report #12 of 2030-01-31", "Report #12 of 2030-01-31"),
    ],
)
def test_a_code_in_a_subject_stays_out_of_logs(mail_server, inbox_lease, caplog, subject, shown):
    caplog.set_level(logging.INFO, "publishrace.mail")
    send(mail_server, inbox_lease.address, subject)
    mail = inbox_lease.wait_for()
    assert (mail.subject, caplog.records[-1].subject) == (subject, shown)
    with pytest.raises(AssertionError) as caught:
        inbox_lease.assert_no_mail()
    for text in repr(mail), str(miss(inbox_lease, "Invoice")), str(caught.value):
        assert repr(shown) in text
