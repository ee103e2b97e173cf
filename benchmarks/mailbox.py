"""A whole check (log in, lease, find the mail, log out) among 50,000 old messages and among 50."""

import argparse
import os
import statistics
import time
from pathlib import Path

from pytest_publishrace.mail import lease_alias
from tests.mail import programs
from tests.mail.letters import letter

ROUNDS = 21


def fill(dovecot, inbox, count):
    """Write a Maildir and have Dovecot import it, which is far quicker than APPEND."""
    maildir = Path(dovecot.home, "mail", f"import-{count}")
    (maildir / "cur").mkdir(parents=True)
    old = letter(inbox, body="An old report. " * 60)
    for number in range(count):
        (maildir / "cur" / f"{number}.old:2,S").write_bytes(old)
    owner = maildir.parent.stat()
    for folder in maildir, maildir / "cur":
        os.chown(folder, owner.st_uid, owner.st_gid)
    dovecot.admin("import", "-u", inbox, f"maildir:{maildir}", "", "all")
    with dovecot.client(inbox) as client:
        assert client.select_folder("INBOX")[b"EXISTS"] == count


def check(dovecot, inbox):
    """Seconds taken, without the delivery."""
    began = time.perf_counter()
    with dovecot.source(inbox) as source, lease_alias(source, inbox) as lease:
        paused = time.perf_counter()
        dovecot.put(inbox, letter(lease.address))
        began += time.perf_counter() - paused
        lease.wait_for("Report")
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", type=int, default=50_000)
    parser.add_argument("--storage", choices=["mdbox", "maildir"], default="mdbox")
    options = parser.parse_args()
    inboxes = {count: f"old{count}@example.test" for count in (50, options.old)}
    with programs.dovecot(options.storage) as dovecot:
        for count, inbox in inboxes.items():
            fill(dovecot, inbox, count)
        rounds = [[check(dovecot, inbox) for inbox in inboxes.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for count, median in zip(inboxes, medians, strict=True):
        print(f"{count:>7,} old messages in Dovecot: {median * 1000:.1f} ms a check")
    print(f"ratio {medians[-1] / medians[0]:.2f} (medians of {ROUNDS} alternating rounds)")


if __name__ == "__main__":
    main()
