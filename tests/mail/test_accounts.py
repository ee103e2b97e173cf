"""Sign-up and password reset on a Django site, checked from the command line."""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace

import pytest

from pytest_publishrace.mail import Mailpit, credentials, smtp
from tests.mail import programs
from tests.mail.letters import PUBLISHRACE, documented, post
from tests.mail.notices import BOUNCES, notice

ROOT = Path(__file__).parents[2]
# Only the runs that must see their window close get a short one.
SHORT = "--window", "6s"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its mail goes through `routes[name of the inbox](raw, recipient)`."""
    routes, (port,) = {}, programs.free_ports(1)

    def accept(raw, recipients, _):
        routes[re.match(r"[^+@]+", recipients[0])[0]](raw, recipients[0])

    with closing(smtp.Listener(accept, None)) as relay, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        command = [sys.executable, "-m", "fixtures.accounts.server", str(port), str(relay.port)]
        with programs.running([*command, tmp_path_factory.mktemp("site") / "db"], [port]):
            visitor = [sys.executable, "-IS", str(ROOT / "fixtures/accounts/visitor.py")]
            yield SimpleNamespace(routes=routes, visitor=[*visitor, f"http://127.0.0.1:{port}"])


class Account:
    """An inbox, the checks on it, and the way of the site's mail into it."""

    def __init__(self, site, server, pool_dsn):
        self.inbox, self.site, self.server = f"{secrets.token_hex(4)}@example.test", site, server
        self.on_imap = isinstance(server, programs.Dovecot)
        self.source = server.options if self.on_imap else ["--mailpit", server.url]
        logins = {credentials.PASSWORD: programs.PASSWORD, credentials.POOL_DSN: pool_dsn}
        self.environment = os.environ | logins
        self.route(self.deliver)

    def route(self, provider):
        self.site.routes[self.inbox.partition("@")[0]] = provider

    def deliver(self, raw, to):
        self.server.put(self.inbox, raw) if self.on_imap else post(self.server, raw, to)

    def stored(self):
        with self.server.source(self.inbox) if self.on_imap else Mailpit(self.server.url) as source:
            return [mail.subject for mail in source.nearby(0) if self.inbox in mail.recipients]

    def sign_up(self, *options):
        return self.check("sign-up", "confirm", "--subject", "Confirm", *options)

    def reset(self, *options):
        example = documented("/opt/checks/ask-for-reset", "")
        example[example.index("--pool") + 1] = self.inbox
        return self.check("forget", "reset", *example, *options)

    def check(self, sender, follow_up, *options):
        """The status and the cause."""
        command = [PUBLISHRACE, "mail", "check", *self.source, *options, "--then"]
        command += [shlex.join([*self.site.visitor, follow_up]), "--", *self.site.visitor, sender]
        run = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=150
        )
        self.log = run.stdout + run.stderr
        print(self.log)
        assert not re.search(r"/(confirm|reset)/", self.log)
        return run.returncode, json.loads(run.stdout.splitlines()[-1]).get("cause")

    def join(self):
        assert self.sign_up("--pool", self.inbox, "--no-label", "--delete") == (0, None)


def overlapping_sign_ups(account):
    """Each run can log in only if the link that it got was its own."""
    all_sent = Barrier(3, timeout=100)
    account.route(lambda *mail: (all_sent.wait(), account.deliver(*mail)))
    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(account.sign_up, "--alias", account.inbox) for _ in range(3)]
    assert [run.result() for run in runs] == [(0, None)] * 3


def overlapping_resets(account):
    """A reset voids every other link of the account, so these must take turns."""
    account.join()
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda _: account.reset(), range(2))) == [(0, None)] * 2
    assert account.stored() == []


def broken_link(account):
    account.join()
    account.route(lambda raw, to: account.deliver(re.sub(rb"\w/\r\n", b"/\r\n", raw), to))
    assert account.reset() == (1, "follow_up_failed")
    assert "cannot log in" in account.log
    assert len(account.stored()) == 1


def duplicate(account):
    account.route(lambda *mail: [account.deliver(*mail) for _ in range(2)])
    assert account.sign_up("--alias", account.inbox, "--exactly-one") == (1, "duplicate")


def exactly_one(account):
    assert account.sign_up("--alias", account.inbox, "--exactly-one", *SHORT) == (0, None)


def bounce(account):
    layout, reason = BOUNCES["postfix"]
    inbox = account.inbox
    account.route(lambda _, to: account.deliver(notice(layout, to, "Confirm", inbox), inbox))
    assert account.sign_up("--alias", inbox, *SHORT) == (1, "bounced")
    assert reason in account.log


def late_mail(account):
    """It comes while the next run waits, whose own mail is as late."""
    queue = []

    def one_behind(*mail):
        if queue:
            account.deliver(*queue.pop())
        queue.append(mail)

    account.route(one_behind)
    assert account.sign_up("--alias", account.inbox, *SHORT) == (1, "nothing_arrived")
    assert account.sign_up("--alias", account.inbox, *SHORT) == (1, "other_label")


def late_reset(account):
    account.join()
    queue = []
    account.route(lambda *mail: queue.append(mail))
    assert account.reset(*SHORT) == (1, "nothing_arrived")
    account.route(lambda *_: account.deliver(*queue.pop()))
    assert account.reset() == (2, "resting")
    assert account.reset("--rest", "0", "--clock-skew", "1", *SHORT) == (1, "earlier_run")


def test_each_mishap_gives_its_status_and_cause(site, dovecot, pool_dsn):
    """The stories run side by side, since most of their time is a window's."""
    quick = overlapping_sign_ups, overlapping_resets, broken_link, duplicate
    slow = exactly_one, bounce, late_mail, late_reset
    with programs.mailpit() as mailpit:
        for stories in quick, slow:
            with ThreadPoolExecutor(8) as threads:
                runs = [
                    threads.submit(story, Account(site, server, pool_dsn))
                    for story in stories
                    for server in (dovecot, mailpit)
                ]
            for run in runs:
                run.result()
