"""Three mail checks meet five ordinary mishaps. The server's clock is moved; nothing sleeps."""

import smtplib
from collections.abc import Callable
from dataclasses import dataclass

from pytest_publishrace.errors import MailNotFound
from pytest_publishrace.mail import Lease, Mail, MailServer, lease_shared

INBOX = "checks@example.test"
SLEEP, WINDOW = 60, 300
THIS_RUN = "this run"


@dataclass(frozen=True)
class Answer:
    took: str | None
    """Whose mail the check accepted."""
    right: bool
    cause: str = ""
    detail: str = ""


def _lease(server: MailServer) -> Lease:
    return lease_shared(server, INBOX, WINDOW)


def _send(server: MailServer, lease: Lease, run: str) -> None:
    with smtplib.SMTP(server.host, server.port, "localhost") as smtp:
        text = f"Subject: Report {lease.label}\r\n\r\n{run}"
        smtp.sendmail("app@example.test", lease.address, text)


def leftover(server: MailServer) -> Lease:
    _send(server, _lease(server), "the last run")
    server.advance(4 * 3600)
    return _lease(server)


def retries(server: MailServer) -> Lease:
    server.duplicate(3)
    server.delay(3600)
    _send(server, _lease(server), "an old retry")
    server.advance(3590)
    lease = _lease(server)
    server.advance(20)
    return lease


def late(server: MailServer) -> Lease:
    server.delay(900, count=None)
    _send(server, _lease(server), "the last run")
    server.advance(900)
    _send(server, lease := _lease(server), THIS_RUN)
    return lease


def overlap(server: MailServer) -> Lease:
    lease, other = _lease(server), _lease(server)
    _send(server, lease, THIS_RUN)
    _send(server, other, "the other run")
    return lease


def slow(server: MailServer) -> Lease:
    server.delay(90)
    _send(server, lease := _lease(server), THIS_RUN)
    return lease


SCENARIOS: dict[str, Callable[[MailServer], Lease]] = {
    "Leftover mail: this run sends nothing, and the last run's mail is still there": leftover,
    "Piled-up retries: this run sends nothing, and three old retries come in": retries,
    "15 minutes late: so is the last run's mail, which arrives now": late,
    "Overlapping runs: the other run's mail comes second": overlap,
    "Slow provider: the mail takes 90 s": slow,
}


def answers(scenario: Callable[[MailServer], Lease]) -> dict[str, Answer]:
    with MailServer() as server, scenario(server) as lease:
        at_once = server.messages[-1:]
        server.advance(SLEEP)
        after_sleep = server.messages[-1:]
        server.advance(lease.remaining - 10)
        # The truth is read from the bodies, which no check looks at.
        truth = THIS_RUN if THIS_RUN in map(_run_of, server.messages) else None

        def judge(mails: list[Mail], cause: str = "", detail: str = "") -> Answer:
            took = _run_of(mails[0]) if mails else None
            return Answer(took, took == truth, cause, detail)

        try:
            leased = judge([lease.wait_for("Report", timeout=0)])
        except MailNotFound as miss:
            nearest = [each.faults[each.cause] for each in miss.near_misses[:1]]
            leased = judge([], miss.cause, "".join(nearest))
    return {
        "take the latest": judge(at_once),
        f"sleep {SLEEP} s, take the latest": judge(after_sleep),
        f"lease of {WINDOW // 60} min": leased,
    }


def _run_of(mail: Mail) -> str:
    return mail.text.strip()


def show() -> None:
    print("Did this run's mail arrive?")
    for title, scenario in SCENARIOS.items():
        print(f"\n{title}")
        for check, answer in answers(scenario).items():
            said = f"yes: the mail of {answer.took}" if answer.took else "no"
            why = f" ({answer.cause}): {answer.detail}".removesuffix(": ") if answer.cause else ""
            print(f"  {check:28} {'right' if answer.right else 'WRONG'}  {said}{why}")
