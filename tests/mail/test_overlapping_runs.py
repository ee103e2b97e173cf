"""Twenty cron runs at once against one Dovecot, behind a provider that does its worst."""

import itertools
import json
import os
import subprocess
import threading
from collections import defaultdict
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest

from pytest_publishrace.mail import credentials, smtp
from tests.mail.letters import PUBLISHRACE, letter, sending
from tests.mail.programs import PASSWORD

RUNS = 20
DEAD_RUN = "prl" + "0" * 16


class Provider:
    """Holds mail until a whole batch of runs is waiting for it, which proves that they overlap.

    Each run's mail is then delivered twice, with wrong mail before and after it: a dead run's late
    mail, mail without a label, and retries of all that the inbox's earlier holders were sent.
    """

    def __init__(self, dovecot, batch):
        self.dovecot, self.batch, self.sent = dovecot, [], defaultdict(list)
        self.barrier = threading.Barrier(batch, self.deliver, timeout=150)

    def accept(self, raw, recipients, _):
        self.batch.append((recipients[0], raw))
        self.barrier.wait()

    def deliver(self):
        due = defaultdict(list)
        for address, raw in reversed(self.batch):
            inbox = address.split("@")[0].split("+")[0] + "@example.test"
            wrong = [letter(address, f"Report {DEAD_RUN}"), letter(inbox), *self.sent[inbox]]
            due[inbox] += [*wrong, raw, raw, *wrong]
        for inbox, mails in due.items():
            self.dovecot.put(inbox, *mails)
            self.sent[inbox] = list(dict.fromkeys(mails))
        self.batch.clear()


@pytest.mark.parametrize("mode", ["alias", "pool", "shared"])
def test_each_run_matches_its_own_message_and_no_other(request, dovecot, inbox, mode):
    environment = os.environ | {credentials.PASSWORD: PASSWORD}
    inboxes = [inbox]
    if mode == "pool":
        inboxes = [f"{number}.{inbox}" for number in range(5)]
        environment[credentials.POOL_DSN] = request.getfixturevalue("pool_dsn")
    for each in inboxes:
        leftovers = letter(each), letter(each, f"Report {DEAD_RUN}")
        dovecot.put(each, *leftovers, at=datetime.now(UTC) - timedelta(hours=4))
        dovecot.put(each, *leftovers)

    provider = Provider(dovecot, batch=len(inboxes) if mode == "pool" else RUNS)
    check = [PUBLISHRACE, "mail", "check", *dovecot.options]
    check += [f"--{mode}", ",".join(inboxes), "--subject", "Report", "--pool-wait", "150"]
    token = "" if mode == "alias" else " {label}"
    with closing(smtp.Listener(provider.accept, None)) as relay, ExitStack() as stack:
        stack.callback(provider.barrier.abort)
        runs = []
        for number in range(RUNS):
            command = check + sending(relay.port, f"Report #{number}{token}")
            runs.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
            stack.enter_context(runs[-1])
            stack.callback(runs[-1].terminate)
        logs = [list(map(json.loads, run.communicate()[0].splitlines())) for run in runs]

    held = defaultdict(list)
    for number, (run, log) in enumerate(zip(runs, logs, strict=True)):
        assert run.returncode == 0, log
        leased, matched, released, _ = log
        assert matched["subject"] == f"Report #{number}{token}".format(label=leased["label"])
        name = leased["label" if mode == "shared" else "address"]
        held[name].append((leased["start"], released["end"]))
    assert len(held) == provider.barrier.parties
    for spans in held.values():
        assert all(one[1] <= after[0] for one, after in itertools.pairwise(sorted(spans)))
