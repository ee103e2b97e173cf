import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pytest_publishrace import cli
from pytest_publishrace.mail import Pool, credentials
from tests.mail.letters import sending
from tests.mail.programs import PASSWORD

PUBLISHRACE = Path(sys.executable).with_name("publishrace")


@pytest.fixture
def check(capfd, monkeypatch):
    monkeypatch.setenv(credentials.PASSWORD, PASSWORD)

    def run(*words):
        status = cli.main(["mail", "check", *words])
        out, err = capfd.readouterr()
        assert "battery" not in out + err
        assert all(line.isprintable() for line in (out + err).split("\n"))
        return status, [json.loads(line) for line in out.splitlines()], err

    return run


def test_arrived(check, mailpit, inbox):
    options = "--mailpit", mailpit.url, "--alias", inbox, "--subject", "Report"
    status, log, err = check(*options, *sending(mailpit.port, "=?utf-8?q?Report=1B[2J?="))
    assert (status, err) == (0, "")
    assert [line["event"] for line in log] == ["leased", "matched", "released", "result"]
    assert len({(line["format"], line["lease_id"], line["inbox_id"]) for line in log}) == 1
    assert log[1]["received_at"] == log[3]["received_at"]


def test_missed_and_the_sender_gets_no_secret(check, dovecot, inbox):
    script = "import os; print([v for k, v in os.environ.items() if 'PUBLISHRACE_MAIL' in k])"
    command = "--", sys.executable, "-ISc", script
    status, log, err = check(*dovecot.options, "--shared", inbox, "--window", "2s", *command)
    assert (status, log[-1]["cause"]) == (1, "nothing_arrived")
    assert str([inbox, log[0]["label"], log[0]["lease_id"]]) in err


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--alias a@example.test -- false", "failed with status 1"),
        ("--alias a@example.test -- ./absent", "cannot start"),
        ("--alias a@example.test --window 0.2 -- sleep 100", "outlasted the window"),
        ("--alias a@example.test true", "put -- before"),
        ("--alias a@example.test", "give the command"),
        ("--alias a@example.test --password battery -- true", "unknown option --password"),
        ("--alias a@example.test --window soon -- true", "not a time"),
        ("--alias nobody -- true", "not a plain address"),
        ("--alias a@example.test --no-tls -- true", "contradicts"),
        ("--alias a@example.test --imap imaps://a:battery@127.0.0.1 -- true", "takes no login"),
        ("--alias a@example.test --imap imaps://127.0.0.1:battery -- true", "must be imaps://"),
        ("--pool a@example.test -- true", credentials.POOL_DSN),
        ("-- true", "--alias --pool --shared"),
    ],
)
def test_could_not_run(check, dovecot, words, reason):
    status, log, err = check(*dovecot.options, *words.split())
    assert (status, log[-1]["result"]) == (2, "could_not_run")
    assert reason in log[-1]["message"]
    assert reason in err


def test_a_full_pool_is_no_lease(check, dovecot, inbox, pool_dsn, mail_server, monkeypatch):
    monkeypatch.setenv(credentials.POOL_DSN, pool_dsn)
    with Pool({inbox: mail_server}).lease():
        status, log, _ = check(*dovecot.options, "--pool", inbox, "--pool-wait", "0", "--", "true")
    assert (status, log[-1]["cause"]) == (2, "no_lease")


def test_a_signal_ends_the_sender_and_releases_the_inbox(dovecot, inbox, pool_dsn, mail_server):
    environment = os.environ | {credentials.PASSWORD: PASSWORD, credentials.POOL_DSN: pool_dsn}
    command = [PUBLISHRACE, "mail", "check", *dovecot.options, "--pool", inbox]
    command += ["--", "sh", "-c", "echo $$; exec sleep 100"]
    with subprocess.Popen(command, env=environment, stdout=-1, stderr=-1) as run:
        sender = psutil.Process(int(run.stderr.readline()))
        run.terminate()
        assert b"stopped by SIGTERM" in run.communicate(timeout=60)[0]
    assert run.returncode == 2
    assert not sender.is_running()
    assert Pool({inbox: mail_server}, pool_dsn).lease().address == inbox


def test_the_crontab_in_the_docs_works(check, mailpit):
    page = (Path(__file__).parents[2] / "docs" / "mail-check.md").read_text()
    (line,) = re.findall(r"^0 \*/4 \* \* \* .*/publishrace mail check (.*) -- ", page, re.M)
    words = shlex.split(re.sub(r"--imap \S+", f"--mailpit {mailpit.url}", line))
    assert check(*words, *sending(mailpit.port, "Daily report"))[0] == 0
