"""Every source gives the same answers."""

import logging
import re
import smtplib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from freezegun import freeze_time

from pytest_publishrace.mail import lease_alias, lease_shared
from tests.mail.letters import letter, miss

MULTIPART = (
    b"Subject: Parts\r\nMIME-Version: 1.0\r\n"
    b'Content-Type: multipart/alternative; boundary="b"\r\n\r\n'
    b"--b\r\nContent-Type: text/plain; charset=iso-8859-1\r\n"
    b"Content-Transfer-Encoding: quoted-printable\r\n\r\nGr=FC=DFe\r\n"
    b"--b\r\nContent-Type: text/html; charset=utf-8\r\n"
    b"Content-Transfer-Encoding: base64\r\n\r\nPHA+R3LDvMOfZTwvcD4=\r\n--b--\r\n"
)
MALFORMED = [
    b"\xff\xfe\x00 not mail at all",
    b"Subject: =?nonsense?Q?=ZZ?= =?utf-8?b?!?=\r\nTo: <@>, ((((\r\nDate: never\r\n\r\n",
    b"Subject: x\r\nContent-Type: multipart/mixed; boundary\r\nTo: a@[\r\nMessage-ID: <\r\n\r\n--",
]


def test_ordinary_mail_is_read_rightly(place, inbox):
    lease = lease_alias(place.source, inbox)
    subjects = {
        "Rapport prêt": b"=?iso-8859-1?Q?Rapport_pr=EAt?=",
        "Отчёт готов": b"=?koi8-r?B?79Teo9Q=?=\r\n =?utf-8?B?INCz0L7RgtC+0LI=?=",
        "Folded across lines": b"Folded\r\n across lines",
        "Raw größe": "Raw größe".encode(),
    }
    for subject in subjects.values():
        place.deliver(b"Subject: %b\r\n\r\nHello\r\n" % subject, lease.address)
    place.deliver(MULTIPART, lease.address.upper())
    place.deliver(letter(None, "Old", Date="Mon, 01 Jan 2001 00:00:00 +0000"), lease.address)
    for subject in subjects:
        assert lease.wait_for(subject, 20).subject == subject
    parts = lease.wait_for("Parts", 20)
    assert (parts.text.strip(), parts.html) == ("Grüße", "<p>Grüße</p>")
    assert lease.start - place.source.clock_skew <= lease.wait_for("Old", 20).received_at


def test_malformed_mail_hides_no_other(place, inbox):
    lease = lease_alias(place.source, inbox)
    for raw in MALFORMED:
        with suppress(smtplib.SMTPDataError):  # Mailpit refuses some
            place.deliver(raw, lease.address)
    place.deliver(letter(lease.address), lease.address)
    assert lease.wait_for("Report", 20).text.strip() == "All is well."
    error = miss(lease, "Invoice")
    assert error.cause == "other_subject"
    assert len(error.near_misses) > 1


def test_a_waiter_gets_only_its_own_mail_in_a_shared_inbox(place, inbox):
    mine, theirs = lease_shared(place.source, inbox), lease_shared(place.source, inbox)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(mine.wait_for, "Report", 60)
        for token in theirs.label, mine.label + "2", "", mine.label.upper():
            place.deliver(letter(inbox, f"Report {token}"), inbox)
        assert waiter.result().subject == f"Report {mine.label.upper()}"
    assert mine.assert_exactly_one(within=0)
    assert theirs.assert_exactly_one(within=0).subject == f"Report {theirs.label}"


def test_each_miss_has_its_cause(place, inbox):
    subject = f"Report of {inbox}"
    lease = lease_shared(place.source, inbox)
    assert miss(lease, subject).cause == "nothing_arrived"
    place.deliver(letter(inbox, subject), inbox)
    assert miss(lease, subject).cause == "no_label"
    place.deliver(letter(inbox, subject, X_Run="prl" + "0" * 16), inbox)
    assert miss(lease, subject).cause == "other_label"
    place.deliver(letter(inbox, "Invoice", X_Run=lease.label), inbox)
    assert miss(lease, subject).cause == "other_subject"
    place.deliver(letter("ops@example.test", subject, X_Run=lease.label), "ops@example.test")
    error = miss(lease, subject)
    assert {each.cause for each in error.near_misses} == {
        "other_inbox",
        "other_subject",
        "other_label",
        "no_label",
    }
    lease.release()
    assert miss(lease, "Invoice").cause == "no_lease"


def test_duplicates_are_counted(place, inbox):
    lease = lease_alias(place.source, inbox, separator="-")
    assert lease.address == inbox.replace("@", f"-{lease.label}@")
    lease.assert_no_mail(within=0)
    for _ in range(2):
        place.deliver(letter(lease.address, Message_ID="<same@example.test>"), lease.address)
    with pytest.raises(AssertionError, match="got 2"):
        lease.assert_exactly_one(within=20)


@pytest.mark.parametrize("take", [lease_alias, lease_shared])
def test_the_last_runs_mail_does_not_explain_an_outage(place, inbox, take):
    with take(place.source, inbox) as last:
        place.deliver(letter(last.address, f"Report {last.label}"), last.address)
        place.deliver(letter(inbox), inbox)
        last.wait_for("Report", 20)
    lease = take(place.source, inbox)
    for subject in "Report", None:
        error = miss(lease, subject)
        assert (error.cause, error.near_misses) == ("nothing_arrived", [])


@pytest.mark.parametrize(("subject", "cause"), [(None, "nothing_arrived"), ("review", "no_label")])
def test_other_peoples_mail_is_not_quoted(place, inbox, caplog, subject, cause):
    caplog.set_level(logging.INFO, "publishrace.mail")
    place.deliver(letter(inbox, "Salary review, old"), inbox)
    lease = lease_shared(place.source, inbox)
    for to in inbox, "payroll@example.test":
        place.deliver(letter(to, "Salary review"), to)
    error = miss(lease, subject)
    assert error.cause == cause
    assert caplog.records[-1].unrelated == (1 if subject else 2)
    assert not re.search("Salary|payroll", str(error) + caplog.text)


def test_frozen_time_neither_moves_mail_nor_stops_a_wait(place, inbox):
    before = lease_alias(place.source, inbox)
    with freeze_time("2020-01-01", tz_offset=3):
        during = lease_alias(place.source, inbox)
        for lease in before, during:
            assert miss(lease, timeout=0.05).cause != "expired"
            place.deliver(letter(lease.address), lease.address)
            assert lease.wait_for("Report", 20)
    for lease in before, during:
        assert (
            abs(lease.wait_for("Report", 0).received_at - datetime.now(UTC)).total_seconds() < 170
        )


def test_a_label_in_the_body_a_sender_and_a_text(place, inbox):
    mine, theirs = lease_shared(place.source, inbox), lease_shared(place.source, inbox)
    for lease in theirs, mine:
        place.deliver(letter(inbox, "Reset", f"Open\nhttp://a.test/r?run={lease.label}"), inbox)
    mail = mine.assert_exactly_one("Reset", 0, sender="App@example.test", body="Open http://a.test")
    assert mail.links == [f"http://a.test/r?run={mine.label}"]
    for wanted, cause in (
        ({"sender": "pp@example.test"}, "other_sender"),
        ({"body": "Shut"}, "other_body"),
    ):
        mine.assert_no_mail(within=0, **wanted)
        assert mine.received(**wanted) == []
        assert miss(mine, "Reset", **wanted).cause == cause


def test_an_account_may_have_an_old_alias_as_its_address(place, inbox):
    account = lease_alias(place.source, inbox).address
    lease = lease_shared(place.source, account)
    place.deliver(letter(account, body=f"Hello {account}"), account)
    assert miss(lease).cause == "no_label"
    place.deliver(letter(account, body=f"Hello {account}, {lease.label}"), account)
    assert lease.assert_exactly_one(within=0)


def test_only_the_leases_matching_mail_is_deleted(place, inbox):
    mine, theirs = lease_alias(place.source, inbox), lease_alias(place.source, inbox)
    place.deliver(letter(theirs.address), theirs.address)
    assert mine.delete() == 0
    for subject in "Report", "Welcome", "Report":
        place.deliver(letter(mine.address, subject), mine.address)
    assert mine.delete("Report") == 2
    assert [mail.subject for mail in mine.received()] == ["Welcome"]
    stored = [m for m in place.source.nearby(0) if m.recipients & {mine.address, theirs.address}]
    assert sorted(mail.subject for mail in stored) == ["Report", "Welcome"]
