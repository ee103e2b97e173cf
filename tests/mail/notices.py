"""Bounces and automatic replies in the layouts of common servers."""

import base64

REPORT = 'Content-Type: multipart/report; report-type=delivery-status;\n boundary="b"\n'
ORIGINAL = "From: app@example.test\nTo: {to}\nSubject: {subject}\n\nYour code is 550 913.\n"


def status(*fields):
    return (
        "--b\nContent-Type: message/delivery-status\n\nReporting-MTA: dns; mx.example.test\n\n"
        "Final-Recipient: rfc822; {to}\n" + "\n".join(fields) + "\n\n"
    )


# Each with the reason that it gives.
BOUNCES = {
    "postfix": (
        "Return-Path: <>\nFrom: MAILER-DAEMON@mx.example.test (Mail Delivery System)\n"
        f"Subject: Undelivered Mail Returned to Sender\nAuto-Submitted: auto-replied\n{REPORT}\n"
        "--b\n\nThis is the mail system at host mx.example.test.\n\n"
        + status("Action: failed", "Diagnostic-Code: smtp; 550 5.1.1 User\n    unknown")
        + "--b\nContent-Type: text/rfc822-headers\n\nTo: {to}\nSubject: {encoded}\n\n--b--\n",
        "550 5.1.1 User unknown",
    ),
    "postfix, still trying": (
        f"From: MAILER-DAEMON\nSubject: Delayed Mail (still being retried)\n{REPORT}\n--b\n\n\n"
        + status("Action: delayed", "Diagnostic-Code: X-Postfix; connect to mx: timed out")
        + f"--b\nContent-Type: message/rfc822\n\n{ORIGINAL}--b--\n",
        "delayed: connect to mx: timed out",
    ),
    "exim": (
        "X-Failed-Recipients: {to}\nFrom: Mail Delivery System <Mailer-Daemon@example.test>\n"
        "Subject: Mail delivery failed: returning message to sender\n\n"
        "The following address(es) failed:\n\n  {to}\n    host mx.example.test [192.0.2.1]\n"
        "    SMTP error from remote server after end of data:\n    552 Mailbox is\n    full\n\n"
        f"------ This is a copy of the message, including all the headers. ------\n\n{ORIGINAL}",
        "552 Mailbox is full",
    ),
    "exim, with no reply": (
        "X-Failed-Recipients: {to}\nFrom: mail@example.test\nSubject: Mail failure\n\n"
        "The following address(es) failed:\n\n  {to}\n    Unrouteable address\n\n"
        f"------ This is a copy of the message, including all the headers. ------\n\n{ORIGINAL}",
        "Unrouteable address",
    ),
    "gmail": (
        "From: Mail Delivery Subsystem <mailer-daemon@mail.test>\n"
        f"Subject: Delivery Status Notification (Failure)\n{REPORT}\n"
        "--b\nContent-Type: multipart/alternative; boundary=c\n\n--c\n\n** Message blocked **\n"
        "--c\nContent-Type: text/html\n\n<h2>Message blocked</h2>\n--c--\n"
        + status("Action: failed", "Diagnostic-Code: smtp; 550-5.7.1 Spam: https://a.test/r/913")
        + f"--b\nContent-Type: message/rfc822\n\n{ORIGINAL}--b--\n",
        "550-5.7.1 Spam: https://a.test/***",
    ),
    "exchange": (
        "From: Microsoft Outlook <MicrosoftExchange329e@example.test>\n"
        f"Subject: Unzustellbar: {{subject}}\n{REPORT}\n--b\n\nFehler bei der Zustellung\n"
        + status("Action: failed", "Status: 5.1.10")
        + "--b--\n",
        "5.1.10",
    ),
    "exchange, flattened by a gateway": (
        "From: postmaster@example.test\nSubject: Undeliverable: {subject}\n\n"
        "Remote Server returned '550 5.7.1 rejected'\n",
        "550 5.7.1 rejected",
    ),
    "qmail": (
        "Return-Path: <>\nFrom: postmaster@example.test\nSubject: failure notice\n\n"
        "I could not deliver your message.\n\n<{to}>:\nNo mailbox here by that name. (#5.1.1)\n\n"
        f"--- Below this line is a copy of the message.\n\n{ORIGINAL}",
        "No mailbox here by that name. (#5.1.1)",
    ),
}
REPLIES = {
    "sieve": "Auto-Submitted: auto-replied (vacation)\nSubject: Auto: {subject}",
    "gmail": "Precedence: bulk\nX-Autoreply: yes\nSubject: Away Re: {subject}",
    "exchange": "Subject: Automatic reply: {subject}",
    "exchange, in French": "Auto-Submitted: auto-generated\nIn-Reply-To: <1@example.test>\n"
    "X-MS-Exchange-Inbox-Rules-Loop: a@example.test\nSubject: Absence : {subject}",
    "read receipt": "Content-Type: multipart/report; report-type=disposition-notification\n"
    "Subject: Read: {subject}",
}
LOOKALIKES = {
    "generated": "Auto-Submitted: auto-generated\nPrecedence: bulk\nSubject: {subject}",
    "threaded": "Auto-Submitted: auto-generated\nIn-Reply-To: <1@a.test>\nSubject: Re: {subject}",
    "no return path": "Return-Path: <>\nSubject: {subject}",
    "from postmaster": "From: postmaster@mg.example.test\nSubject: {subject}",
    "a parcel": "Auto-Submitted: auto-generated\nSubject: Delivery failed: {subject}",
    "redirected": "X-MS-Exchange-Inbox-Rules-Loop: a@example.test\nSubject: {subject}",
}


def notice(layout, to, subject, back_to):
    """The answer, sent to `back_to`, to a mail with that recipient and subject."""
    encoded = f"=?utf-8?b?{base64.b64encode(subject.encode()).decode()}?="
    text = f"To: {back_to}\n" + layout.format(to=to, subject=subject, encoded=encoded) + "\n\n"
    return text.replace("\n", "\r\n").encode()
