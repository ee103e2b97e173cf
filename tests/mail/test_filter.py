from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.header import Header

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_publishrace.mail import Mail
from pytest_publishrace.mail.filter import Terms, Wanted, faults
from pytest_publishrace.mail.miss import near_misses

START = datetime(2030, 1, 1, tzinfo=UTC)
MINE, THEIRS = "prl" + "a" * 16, "prl" + "b" * 16
ALIAS = f"checks+{MINE}@example.test"
TERMS = Terms(MINE, ALIAS, "box", START, START + timedelta(seconds=300), timedelta(seconds=5))
quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def mail(head, received=1, seen=1):
    raw = head if isinstance(head, bytes) else head.encode()
    times = (START + timedelta(seconds=seconds) for seconds in (received, seen))
    return Mail(raw, *times, "box", str(received))


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (f"To: {ALIAS}", []),
        (f'To: "Checks, nightly" <{ALIAS.upper()}>', []),
        (f"To: ops@example.test;\r\n {ALIAS},", []),
        (f"To: team: ops@example.test, {ALIAS};", []),
        (f"To: ops@example.test\nCc: {ALIAS}", []),
        (f"To: checks+{THEIRS}@example.test, {ALIAS}", []),
        (f"X-Original-To: {ALIAS}\nTo: ops@example.test", []),
        (f"Received: by mx.example.test\n\tfor <{ALIAS}>; Tue, 1 Jan 2030\nTo: a@b.test", []),
        (f"To: undisclosed-recipients:;\nSubject: [{MINE}]", []),
        (f"From app@example.test Tue Jan  1 00:00:00 2030\nTo: {ALIAS}", []),
        (f'To: "{ALIAS}" <ops@example.test>', ["other_inbox"]),
        (f"To: x{ALIAS}", ["other_inbox"]),
        (f"To: {ALIAS}\nSubject: Report {THEIRS}", ["other_label"]),
        (f"To: {ALIAS}\nX-Run: {MINE}2", ["other_label"]),
        (f"Subject: Report\n\n{MINE}", []),
        (f"Content-Type: text/html\n\n<a href='/r?next=%2F{MINE}'>Reset</a>", []),
        (f"Content-Transfer-Encoding: quoted-printable\n\n{MINE[:9]}=\n{MINE[9:]}", []),
        (f"To: {ALIAS}\n\nNew accounts: {THEIRS}", []),
        (f"Subject: Report {THEIRS}\n\n{MINE}", ["other_label"]),
        (f"Content-Disposition: attachment\n\n{MINE}", ["no_label"]),
        (f"To: ops@example.test\n\nNew account: {ALIAS}", ["other_inbox", "no_label"]),
    ],
)
def test_recipient_and_label(head, expected):
    assert list(faults(mail(head), TERMS)) == expected


@pytest.mark.parametrize(
    ("received", "seen", "expected"),
    [
        (-6, 1, ["before_window"]),
        (-5, 1, []),
        (300, 400, []),
        (304, 299, []),
        (306, 299, ["after_window"]),
        (301, 302, ["after_window"]),
    ],
)
def test_window(received, seen, expected):
    assert list(faults(mail(f"To: {ALIAS}", received, seen), TERMS)) == expected


def test_a_late_mail_says_by_how_much():
    (near,) = near_misses([mail(f"To: {ALIAS}", 1200, 1200)], TERMS)
    assert "15 min late" in str(near)


def test_the_misrouted_report_is_nearer_than_the_runs_other_mail():
    report = mail(f"To: ops@example.test\nSubject: Report {MINE}")
    welcome = mail(f"To: {ALIAS}\nSubject: Welcome", received=2)
    near = near_misses([report, welcome], replace(TERMS, wanted=Wanted("Report")))
    assert [each.cause for each in near] == ["other_inbox", "other_subject"]


@pytest.mark.parametrize(
    ("subject", "wanted"),
    [
        (b"=?utf-8?Q?Pre=CC=82t?=", "Prêt"),
        (b"=?utf-8?Q?Pr=C3?= =?utf-8?Q?=AAt?=", "Prêt"),
        (b"=?iso-2022-jp?B?GyRCSnM5cBsoQg==?=", "報告"),
        (b"=?unknown-charset?Q?Report?=", "Report"),
        (b"Daily\r\n\treport", "Daily report"),
        (b"Latin \xe9 Report", "Report"),
    ],
)
def test_subjects(subject, wanted):
    found = mail(b"To: %b\r\nSubject: %b\r\n" % (ALIAS.encode(), subject))
    assert not faults(found, replace(TERMS, wanted=Wanted(wanted)))


@quick
@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=120))
def test_any_encoded_subject_keeps_its_text_and_its_label(text):
    subject = Header(f"{text} {MINE}", "utf-8", maxlinelen=30).encode()
    assert not faults(mail(f"Subject: {subject}"), replace(TERMS, wanted=Wanted(text)))


PIECES = b"To: |Subject: |Content-Type: |multipart/mixed|; charset=|; boundary=|=?|?=|?b?|?q?|\n|\r"
PIECES += b"|\n\n|utf-16|idna|@|<|(|\"|*|'|\x1b[2J|\x00|\xff|\xe2\x80\xae|=1B"


@quick
@given(st.lists(st.sampled_from(PIECES.split(b"|")), max_size=30))
def test_no_mail_raises_or_puts_control_characters_in_a_report(pieces):
    odd = mail(f"X-Run: {MINE}\n".encode() + b"".join(pieces))
    (near,) = near_misses([odd], replace(TERMS, wanted=Wanted("absent", "a", "b")))
    assert str(near).isprintable()
    assert repr(odd).isprintable()
    assert isinstance(odd.text + odd.html, str)
    assert isinstance(odd.links + odd.codes + odd.attachments, list)


@pytest.mark.parametrize(
    ("sender", "matches"),
    [
        *(
            (s, True)
            for s in ["no-reply@a.test", "X <No-Reply@a.test>", "@a.test", "a.test", "Café, Ltd"]
        ),
        *((s, False) for s in ["reply@a.test", "no-reply@a.tes", "test", "Café", "ops@b.test"]),
    ],
)
def test_a_sender_is_a_whole_address_domain_or_name(sender, matches):
    sent = mail(f"To: {ALIAS}\nFrom: =?utf-8?q?Caf=C3=A9=2C_Ltd?= <no-reply@A.test>")
    assert (not faults(sent, replace(TERMS, wanted=Wanted(sender=sender)))) == matches
