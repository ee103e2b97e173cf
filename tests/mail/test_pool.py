from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest
from freezegun import freeze_time

from pytest_publishrace import PublishraceError
from pytest_publishrace.mail import Pool, claims
from tests.mail.letters import letter, miss, send

A, B = "a@example.test", "b@example.test"


@pytest.fixture
def pool(pool_dsn, mail_server):
    return Pool({A: mail_server}, pool_dsn)


def execute(dsn, statement):
    with psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute(statement)


def test_an_inbox_has_one_holder_until_it_is_released(pool, mail_server):
    with pool.lease() as first, pytest.raises(PublishraceError, match="all 1 inboxes") as caught:
        pool.lease()
    assert caught.value.cause == "no_lease"
    with pool.lease() as second:
        send(mail_server, A, f"Report {first.label}")
        assert miss(second).cause == "other_label"
        send(mail_server, A, f"Report {second.label}")
        assert second.assert_exactly_one().subject == f"Report {second.label}"


def test_a_waiter_is_woken_by_a_release(pool, monkeypatch):
    monkeypatch.setattr("pytest_publishrace.mail.pool._EXPIRY_POLL", 100)
    with ThreadPoolExecutor() as threads:
        with pool.lease():
            waiter = threads.submit(pool.lease, wait=100)
        assert waiter.result(30).address == A


def test_a_reclaimed_holder_is_refused_and_cannot_release(pool, pool_dsn, mail_server):
    zombie = pool.lease()
    execute(pool_dsn, f"UPDATE {claims.TABLE} SET expires_at = expires_at - interval '10 min'")
    successor = pool.lease()
    send(mail_server, A, f"Report {zombie.label}")
    assert miss(zombie).cause == "expired"
    assert miss(zombie).cause == "expired"
    zombie.release()
    successor.assert_no_mail()


def test_the_inbox_idle_longest_is_next(pool_dsn, mail_server):
    pool, taken = Pool({A: mail_server, B.upper(): mail_server}, pool_dsn), []
    for _ in range(4):
        with pool.lease(timedelta(minutes=1)) as lease:
            taken.append(lease.address)
    assert taken == [A, B, A, B]


def test_mail_in_a_neighbouring_inbox_is_named(pool_dsn, dovecot):
    with dovecot.source(A) as a, dovecot.source(B) as b:
        lease = Pool({A: a, B: b}, pool_dsn).lease()
        dovecot.put(B, letter(A, f"Report {lease.label}"))
        error = miss(lease)
    assert error.cause == "other_inbox"
    assert f"INBOX of {B}" in str(error)


def test_a_failed_login_gives_the_inbox_back(pool, pool_dsn, dovecot):
    with pytest.raises(PublishraceError, match="AUTHENTICATIONFAILED"):
        Pool({A: dovecot.source(A, password="mistyped")}, pool_dsn).lease()
    assert pool.lease().address == A


def test_a_failed_release_is_only_a_warning(pool, pool_dsn, caplog):
    with pool.lease():
        execute(pool_dsn, f"DROP TABLE {claims.TABLE}")
    assert "stays claimed" in caplog.text


def test_another_format_is_refused(pool, pool_dsn, mail_server):
    execute(pool_dsn, f"UPDATE {claims.TABLE} SET format = 2")
    with pytest.raises(PublishraceError, match="has format 2"):
        Pool({A: mail_server}, pool_dsn)


@pytest.mark.parametrize("password", ["sesame%", "x@sesame", "sesame/x", "sesame x"])
def test_a_bad_dsn_does_not_show_its_password(mail_server, password):
    with pytest.raises(PublishraceError, match="percent-encode") as caught:
        Pool({A: mail_server}, f"postgresql://app:{password}@127.0.0.1/app")
    assert "sesame" not in str(caught.value)


def test_a_wait_for_an_inbox_ends_in_frozen_time(pool):
    with pool.lease(), freeze_time("2020-01-01"), pytest.raises(PublishraceError, match="no lease"):
        pool.lease(wait=0.1)
