import base64
import json
import os
import shlex
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from pytest_publishrace import cli
from pytest_publishrace.mail import Pool, credentials, smtp
from pytest_publishrace.mail.source import Source
from tests.mail import programs
from tests.mail.letters import PUBLISHRACE, documented, sending
from tests.mail.programs import PASSWORD, TOKEN

LINK = "https://app.test/r/s3cr3t-t0ken?next=$(id);x"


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


@pytest.mark.parametrize(
    ("option", "cause"), [("--sender=b.test", "other_sender"), ("--body=Reset", "other_body")]
)
def test_a_sender_or_a_body_can_be_asked_for(check, mailpit, inbox, monkeypatch, option, cause):
    monkeypatch.setattr(Source, "default_timeout", 0)  # the sender has ended by then
    options = "--mailpit", mailpit.url, "--alias", inbox, option
    status, log, _ = check(*options, *sending(mailpit.port, "Reset"))
    assert (status, log[-1]["cause"]) == (1, cause)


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
        ("--shared a@example.test --no-label --subject Reset -- true", "needs --pool"),
        ("--pool a@example.test --no-label -- true", "and --subject"),
        ("--alias a@example.test --then '' -- true", "is empty"),
        ("--alias a@example.test --then 'true && false' -- true", "without a shell"),
        ("--alias a@example.test --then 'open \"battery' -- true", "no closing quotation"),
        ("--alias a@example.test --token-command false -- true", "token command failed"),
        ("--alias a@example.test --token-command 'echo {a:battery}' -- true", "token alone"),
        ("-- true", "--alias --pool --shared"),
    ],
)
def test_could_not_run(check, dovecot, words, reason):
    status, log, err = check(*dovecot.options, *shlex.split(words))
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


def test_a_token_comes_from_a_command(check, dovecot, inbox, monkeypatch):
    monkeypatch.setenv(credentials.PASSWORD, "wrong")
    printer = rf"""sh -c 'test $PUBLISHRACE_MAIL_USER = {inbox} && printf "{TOKEN}\r\n"'"""
    options = "--alias", inbox, "--token-command", printer
    _, log, err = check(*dovecot.options, *options, "--", "false")
    assert log[0]["event"] == "leased"
    assert TOKEN not in f"{log}{err}"


@pytest.fixture
def follow_up(check, mailpit, inbox):
    def run(command, *options):
        options = (
            "--mailpit",
            mailpit.url,
            "--alias",
            inbox,
            "--then",
            shlex.join(command),
            *options,
        )
        return check(*options, *sending(mailpit.port, f"Your code is 482 913\r\n\r\n<{LINK}>"))

    return run


def test_a_follow_up_gets_the_mail_as_data_and_its_output_is_masked(follow_up, tmp_path):
    status, log, err = follow_up(["sh", "-c", f"tee {tmp_path}/given; env | grep PUBLISHRACE_MAIL"])
    given = json.loads((tmp_path / "given").read_text())
    assert (status, given["links"], given["codes"]) == (0, [LINK], ["482913"])
    assert LINK.encode() in base64.b64decode(given["raw"])
    assert f"LABEL={log[0]['label']}" in err
    for secret in "482 913", "482913", "s3cr3t", given["raw"]:
        assert secret not in f"{log}{err}"


@pytest.mark.parametrize(
    ("command", "options", "status", "cause"),
    [
        (["false"], [], 1, "follow_up_failed"),
        (["sleep", "100"], ["--then-timeout", "0.1"], 1, "follow_up_failed"),
        (["./absent"], [], 2, "error"),
    ],
)
def test_a_failed_follow_up_fails_the_check(follow_up, command, options, status, cause):
    got, log, _ = follow_up(command, "--delete", *options)
    assert (got, log[-1]["cause"]) == (status, cause)
    assert "deleted" not in [line["event"] for line in log]


def test_a_failure_to_delete_is_told_and_leaves_the_verdict(check, inbox):
    with programs.dovecot(settings="imap_capability = IMAP4rev1\n") as plain:
        with closing(smtp.Listener(lambda raw, *_: plain.put(inbox, raw), None)) as relay:
            options = *plain.options, "--user", inbox, "--alias", inbox, "--delete"
            status, log, err = check(*options, *sending(relay.port, "Report"))
        with plain.client(inbox) as client:
            client.select_folder("INBOX")
            assert client.search("UNDELETED") == [1]
    assert (status, log[2]["event"]) == (0, "warning")
    assert "no UIDPLUS" in err


def test_the_crontab_in_the_docs_works(check, mailpit):
    words = documented("/opt/app/send-report", f"--mailpit {mailpit.url}")
    assert check(*words, *sending(mailpit.port, "Daily report"))[0] == 0
