import base64
import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from imapclient import IMAPClient

from pytest_publishrace import PublishraceError
from pytest_publishrace.mail import Imap, credentials, lease_alias
from tests.mail import programs
from tests.mail.letters import letter, miss
from tests.mail.programs import PASSWORD, TOKEN


@pytest.fixture
def lease(dovecot, inbox):
    dovecot.put(inbox, *[letter(inbox, "Old news")] * 3)
    with dovecot.source(inbox) as source, lease_alias(source, inbox) as lease:
        yield lease


def test_the_mailbox_is_not_changed(dovecot, inbox, lease):
    def state():
        with dovecot.client(inbox) as client:
            client.select_folder("INBOX", readonly=True)
            return client.fetch(client.search(), ["FLAGS"]), client.list_folders()

    dovecot.put(inbox, letter(lease.address))
    before = state()
    assert lease.wait_for("Report", 20).text
    miss(lease, "Invoice", timeout=0.05)
    assert state() == before
    assert all(rb"\Recent" in item[b"FLAGS"] for item in before[0].values())


def test_no_old_mail_and_no_other_body_is_fetched(dovecot, inbox, lease, monkeypatch):
    fetched, fetch = [], IMAPClient.fetch
    monkeypatch.setattr(IMAPClient, "fetch", lambda *a: fetched.append(a[1:]) or fetch(*a))
    assert lease.received() == []
    dovecot.put(inbox, letter(inbox, "Private"), letter(lease.address))
    lease.wait_for("Report", 20)
    assert fetched == [([4, 5], ["INTERNALDATE", "BODY.PEEK[HEADER]"]), ([5], ["BODY.PEEK[]"])]


def test_moved_mail_keeps_its_old_time_and_is_refused(dovecot, inbox, lease):
    dovecot.put(inbox, letter(lease.address), at=lease.start - timedelta(hours=4))
    error = miss(lease)
    assert error.cause == "before_window"
    assert "outside the window, 4 h" in str(error)
    assert "clock_skew" in str(error)


def test_a_server_clock_a_little_slow_is_forgiven(dovecot, inbox, lease):
    dovecot.put(inbox, letter(lease.address), at=lease.start - timedelta(seconds=3))
    assert lease.wait_for("Report", 20).received_at < lease.start


def test_whole_seconds_need_no_clock_skew(dovecot, inbox):
    with dovecot.source(inbox, clock_skew=0) as source, lease_alias(source, inbox) as lease:
        dovecot.put(inbox, letter(lease.address, "Older"), at=lease.start - timedelta(seconds=1))
        dovecot.put(inbox, letter(lease.address), at=lease.start)
        assert lease.wait_for(timeout=20).subject == "Report"


def test_junk_is_known_by_its_flag(dovecot, inbox, lease):
    with dovecot.client(inbox) as client:
        for name in "ABCDEFGHI":
            client.create_folder(f"{name} spam reports")
    dovecot.put(inbox, letter(lease.address), folder=programs.JUNK)
    assert miss(lease).cause == "other_inbox"


def test_mail_in_the_junk_folder_is_named(dovecot, inbox, lease):
    dovecot.put(inbox, letter(lease.address), folder="Junk")
    error = miss(lease)
    assert error.cause == "other_inbox"
    assert "Junk of" in str(error)
    with dovecot.source(inbox, folder="Junk") as source:
        junk = lease_alias(source, inbox)
        dovecot.put(inbox, letter(junk.address), folder="Junk")
        assert junk.wait_for("Report", 20)


def test_a_cut_connection_is_made_again(dovecot, inbox, lease):
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(lease.wait_for, "Report", 60)
        dovecot.admin("kick", inbox)
        dovecot.put(inbox, letter(lease.address))
        assert waiter.result().subject == "Report"


def test_a_renumbered_mailbox_still_gives_the_mail_once(dovecot, inbox):
    dovecot.put(inbox, *[letter(inbox)] * 3, folder="Checks")
    with dovecot.source(inbox, folder="Checks") as source:
        lease = lease_alias(source, inbox)
        dovecot.put(inbox, letter(lease.address), folder="Checks")
        assert lease.wait_for("Report", 20).id.endswith(":4")
        with dovecot.client(inbox) as client:
            client.delete_folder("Checks")
        dovecot.put(inbox, letter(lease.address), folder="Checks")
        assert lease.assert_exactly_one(within=0).id.endswith(":1")


def test_a_server_without_idle_is_polled_and_one_that_is_gone_is_no_miss(dovecot, inbox):
    with programs.dovecot(settings="imap_capability = IMAP4rev1\n") as plain:
        source = plain.source(inbox)
        lease = lease_alias(source, inbox)
        assert miss(lease, timeout=0.05).cause == "nothing_arrived"
        plain.put(inbox, letter(lease.address))
        assert lease.wait_for("Report", 20)
        source.close()
    with pytest.raises(PublishraceError, match="ConnectionRefused"):
        lease.wait_for("Invoice", 0.2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (credentials.PASSWORD, PASSWORD + "\r"),
        (credentials.TOKEN, TOKEN),
        (credentials.PASSWORD + "_OWN_EXAMPLE_TEST", PASSWORD),
    ],
)
def test_the_secret_comes_from_the_environment_and_is_not_logged(
    dovecot, monkeypatch, caplog, name, value
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(credentials.PASSWORD, "wrong")
    monkeypatch.setenv(name, value)
    user = "own@example.test"
    with dovecot.source(user, password=None) as source:
        lease_alias(source, user).assert_no_mail(within=0)
    assert "EXAMINE" in caplog.text
    sent = f"\0{user}\0{PASSWORD}", f"user={user}\1auth=Bearer {TOKEN}\1\1"
    for form in "battery", TOKEN, *(base64.b64encode(each.encode()).decode() for each in sent):
        assert form not in caplog.text


@pytest.mark.parametrize("security", ["starttls", "none"])
def test_other_kinds_of_connection(dovecot, inbox, security):
    with dovecot.source(inbox, port=dovecot.plain_port, security=security) as source:
        lease = lease_alias(source, inbox)
        dovecot.put(inbox, letter(lease.address))
        assert lease.wait_for("Report", 20)


def test_what_cannot_get_better_is_refused_with_its_reason(dovecot, inbox):
    untrusted = {"ca_file": None}
    for changes, reason in [
        (untrusted, "CERTIFICATE_VERIFY_FAILED"),
        ({**untrusted, "port": dovecot.plain_port, "security": "starttls"}, "VERIFY_FAILED"),
        ({"port": dovecot.plain_port}, "try STARTTLS"),
        ({"password": "mistyped"}, "AUTHENTICATIONFAILED"),
        ({"token": "mistyped"}, "AUTHENTICATIONFAILED"),
        ({"folder": "Absent"}, "Absent"),
        ({"password": None}, "set PUBLISHRACE_MAIL_PASSWORD"),
        ({"ca_file": "absent.pem"}, "cannot read certificates"),
        ({"security": "maybe"}, "security must be"),
    ]:
        with pytest.raises(PublishraceError, match=reason) as caught:
            lease_alias(dovecot.source(inbox, **changes), inbox)
        assert type(caught.value) is PublishraceError
        assert "mistyped" not in str(caught.value)


def test_the_certificate_must_name_the_host(dovecot, inbox):
    source = Imap("localhost", inbox, password=PASSWORD, port=dovecot.port, ca_file=dovecot.ca_file)
    with pytest.raises(PublishraceError, match="Hostname mismatch"):
        lease_alias(source, inbox)


def test_a_silent_server_times_out(inbox, monkeypatch):
    monkeypatch.setattr("pytest_publishrace.mail.source.SHORTEST_TRY", 0.05)
    with socket.create_server((programs.HOST, 0)) as silent:
        source = Imap(programs.HOST, inbox, password=PASSWORD, port=silent.getsockname()[1])
        with pytest.raises(PublishraceError, match="timed out"):
            lease_alias(source, inbox, window=0.05)


def test_deleting_spares_what_others_have_marked(dovecot, inbox, lease):
    dovecot.put(inbox, letter(lease.address))
    with dovecot.client(inbox) as client:
        client.select_folder("INBOX")
        client.delete_messages([1])
        assert lease.delete() == 1
        client.select_folder("INBOX")
        assert client.search() == [1, 2, 3]


def test_a_token_function_is_asked_for_each_login(dovecot, inbox):
    with dovecot.source(inbox, token=iter([TOKEN, "expired"]).__next__) as source:
        lease = lease_alias(source, inbox)
        source.close()
        with pytest.raises(PublishraceError, match="AUTHENTICATIONFAILED"):
            lease.received()
