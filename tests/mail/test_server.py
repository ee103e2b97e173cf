import queue
import smtplib
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import trustme

from pytest_publishrace import MailNotFound, PublishraceError
from pytest_publishrace.engine.services import Services
from pytest_publishrace.mail import MailServer
from tests.mail.letters import letter, miss, post, send


def test_mail_arrives(mail_server, inbox_lease):
    send(mail_server, inbox_lease.address, f"Report {inbox_lease.label}")
    mail = inbox_lease.wait_for(subject="Report", timeout=5)
    assert mail.subject == f"Report {inbox_lease.label}"
    assert inbox_lease.start <= mail.received_at <= mail_server.now()
    assert mail.text.strip() == "All is well."


def test_waiting_wakes_on_arrival(mail_server, inbox_lease):
    with ThreadPoolExecutor() as pool:
        waiters = [pool.submit(inbox_lease.wait_for, "Report", 170) for _ in range(3)]
        send(mail_server, inbox_lease.address, "Other")
        send(mail_server, inbox_lease.address)
        assert [waiter.result(30).subject for waiter in waiters] == ["Report"] * 3


def test_waiting_wakes_when_delayed_mail_falls_due(mail_server, inbox_lease):
    mail_server.delay(0.05)
    send(mail_server, inbox_lease.address)
    mail = inbox_lease.wait_for(timeout=3000)
    assert mail.received_at - inbox_lease.start >= timedelta(seconds=0.05)


def test_delayed_mail_arrives_when_the_clock_is_moved(mail_server, inbox_lease):
    mail_server.delay(timedelta(minutes=15))
    send(mail_server, inbox_lease.address)
    assert mail_server.messages == []
    assert miss(inbox_lease).cause == "after_window"
    mail_server.advance(900)
    assert inbox_lease.wait_for(timeout=0).subject == "Report"


def test_duplicates_apply_to_the_next_message_only(mail_server, inbox_lease):
    mail_server.duplicate(3)
    send(mail_server, inbox_lease.address, "First")
    send(mail_server, inbox_lease.address, "Second")
    assert [mail.subject for mail in inbox_lease.received()] == ["First"] * 3 + ["Second"]
    assert inbox_lease.assert_exactly_one("Second").subject == "Second"
    with pytest.raises(AssertionError, match=r"Expected exactly one mail .* got 3"):
        inbox_lease.assert_exactly_one("First")


def test_reordered_mail_is_overtaken(mail_server, inbox_lease):
    mail_server.reorder()
    for subject in "123":
        send(mail_server, inbox_lease.address, subject)
    assert [mail.subject for mail in inbox_lease.received()] == ["2", "1", "3"]


def test_misrouted_bcc_is_traced(mail_server, inbox_lease):
    mail_server.misroute("wrong@example.test")
    post(mail_server, letter(None), inbox_lease.address)
    error = miss(inbox_lease, None)
    assert error.cause == "other_inbox"
    assert "wrong@example.test" in str(error)


def test_counting_needs_no_wait_and_includes_mail_on_its_way(mail_server, inbox_lease):
    inbox_lease.assert_no_mail()
    with pytest.raises(MailNotFound, match="nothing arrived"):
        inbox_lease.assert_exactly_one()
    mail_server.delay(1800)
    send(mail_server, inbox_lease.address)
    with pytest.raises(AssertionError, match=r"Expected no mail .* got 1"):
        inbox_lease.assert_no_mail()
    inbox_lease.assert_no_mail("Invoice")
    inbox_lease.assert_no_mail(within=0.01)


def test_counting_within_a_time_waits_for_a_background_sender(mail_server, inbox_lease):
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(inbox_lease.assert_no_mail, within=170)
        send(mail_server, inbox_lease.address)
        assert "Expected no mail" in str(waiter.exception(30))


def test_a_lease_follows_restores(mail_server, inbox_lease):
    send(mail_server, inbox_lease.address, "Before")
    mail_server.duplicate()
    saved = mail_server.save()
    for _ in range(2):
        send(mail_server, inbox_lease.address)
        assert [mail.subject for mail in inbox_lease.received()] == ["Before", "Report", "Report"]
        mail_server.advance(7200)
        mail_server.restore(saved)
        inbox_lease.assert_no_mail("Report")


def test_a_held_step_blocks_no_other_sender_and_a_dropped_one_gets_no_reply():
    offered, services = queue.Queue(), Services()
    with MailServer(services) as server, ThreadPoolExecutor() as pool:
        with services[0].held(offered.put, wake=lambda: None):
            held = pool.submit(send, server, "a@example.test", "Held")
            first = offered.get(timeout=30)
            free = pool.submit(send, server, "a@example.test", "Free")
            offered.get(timeout=30).perform()
            free.result(30)
            first.refuse()
            assert isinstance(held.exception(30), smtplib.SMTPServerDisconnected)
        assert [mail.subject for mail in server.messages] == ["Free"]
    assert services == []


def test_starttls_login_and_long_lines_are_accepted():
    authority = trustme.CA()
    ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(ours)
    authority.configure_trust(theirs)
    with MailServer(tls=ours) as server, server.lease() as lease:
        with smtplib.SMTP(server.host, server.port, "localhost") as smtp:
            smtp.starttls(context=theirs)
            smtp.login("app", "anything")
            smtp.sendmail("app@example.test", lease.address, "Subject: Long\n\n" + "x" * 5000)
        assert lease.assert_exactly_one().text.strip() == "x" * 5000


def test_closing_hangs_up_on_open_connections():
    with MailServer() as server:
        smtp = smtplib.SMTP(server.host, server.port, "localhost", timeout=20)
    with pytest.raises(smtplib.SMTPServerDisconnected, match=r"closed$|reset"):
        smtp.noop()


@pytest.mark.parametrize(
    "order",
    [
        lambda server: server.delay(-1),
        lambda server: server.delay("5"),
        lambda server: server.delay(1, count=-1),
        lambda server: server.duplicate(0),
        lambda server: server.misroute("nobody"),
        lambda server: server.advance(float("nan")),
    ],
)
def test_bad_orders_are_refused(mail_server, order):
    with pytest.raises(PublishraceError):
        order(mail_server)


def test_leases_are_fresh_under_xdist(pytester):
    pytester.makepyfile("""
        import pathlib, smtplib, pytest

        @pytest.mark.parametrize("n", range(6))
        def test_own_mail(mail_server, inbox_lease, n):
            pathlib.Path(inbox_lease.address).touch(exist_ok=False)
            with smtplib.SMTP(mail_server.host, mail_server.port, "localhost") as smtp:
                smtp.sendmail("app@example.test", inbox_lease.address, f"Subject: Report {n}")
            assert inbox_lease.assert_exactly_one("Report").subject == f"Report {n}"
    """)
    pytester.runpytest_subprocess("-n2", "-p", "no:django").assert_outcomes(passed=6)
