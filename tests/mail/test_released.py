"""The files in released/ were written by 0.1.0."""

import json
from pathlib import Path

import psycopg
import pytest

from pytest_publishrace import PublishraceError, cli
from pytest_publishrace.mail import Pool, claims
from pytest_publishrace.mail.source import Source
from tests.mail.letters import sending

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize(("label", "free"), [(True, "dac"), (False, "dc")])
def test_lease_table_1_is_used_as_it_is(pool_dsn, mail_server, label, free):
    with psycopg.connect(pool_dsn, autocommit=True) as conn:
        conn.execute((RELEASED / "leases-1.sql").read_text())
        # As if it was written a minute ago
        age = "(now() - interval '1 min' - '2027-01-04 20:40+00')"
        conn.execute(f"UPDATE {claims.TABLE} SET expires_at = expires_at + {age}")
        held = f"SELECT * FROM {claims.TABLE} WHERE address = 'b@example.test'"
        before = conn.execute(held).fetchall()
        pool = Pool({f"{name}@example.test": mail_server for name in "abcd"}, pool_dsn)
        assert sorted(pool.lease(label=label).address[0] for _ in free) == sorted(free)
        with pytest.raises(PublishraceError, match="all 4 inboxes"):
            pool.lease(label=label)
        assert conn.execute(held).fetchall() == before


def test_a_reader_of_json_lines_1_finds_what_it_knows(mailpit, capfd, monkeypatch):
    monkeypatch.setattr(Source, "default_timeout", 0)  # the sender has ended by then
    check = ["mail", "check", "--mailpit", mailpit.url, "--alias", "checks@example.test"]
    for ending in (
        sending(mailpit.port, "Report"),
        sending(mailpit.port, "Invoice"),
        ["--", "false"],
    ):
        cli.main([*check, "--subject", "Report", *ending])
    texts = (RELEASED / "log-1.jsonl").read_text(), capfd.readouterr().out
    for old, new in zip(*(map(json.loads, text.splitlines()) for text in texts), strict=True):
        assert {key: type(new.get(key)) for key in old} == {key: type(old[key]) for key in old}
        for key in "format", "event", "inbox_id", "subject", "result", "status", "cause":
            assert new.get(key) == old.get(key)
