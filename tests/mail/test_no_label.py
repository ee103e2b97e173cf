"""A lease without a label takes no earlier holder's mail."""

from datetime import timedelta
from email.utils import format_datetime
from functools import partial

import psycopg
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.mail import Pool, claims
from tests.mail.letters import letter, miss, send
from tests.mail.notices import BOUNCES, notice


@pytest.fixture
def pool(pool_dsn, mail_server, inbox):
    return Pool({inbox: mail_server}, pool_dsn)


def refusal(take):
    with pytest.raises(PublishraceError) as caught:
        take(label=False)
    return caught.value.cause


def test_only_fresh_mail_with_its_address_and_subject_is_taken(place, pool_dsn, inbox):
    pool, first = Pool({inbox: place.source}, pool_dsn), letter(inbox, Message_ID="<1@a.test>")
    with pool.lease(label=False) as earlier:
        place.deliver(first, inbox)
        assert earlier.wait_for("Report", 20)
    with pool.lease(label=False) as lease:
        assert (lease.label, miss(lease).cause) == ("", "nothing_arrived")
        place.deliver(letter(inbox, "Invoice"), inbox)
        place.deliver(letter("ops@example.test"), "ops@example.test")
        place.deliver(letter(inbox, body="prl" + "0" * 16), inbox)
        place.deliver(first, inbox)
        causes = [each.cause for each in miss(lease).near_misses]
        assert causes == ["earlier_run", "other_label"]
        place.deliver(notice(BOUNCES["exim"][0], inbox, "Report", inbox), inbox)
        assert miss(lease).cause == "bounced"
        place.deliver(letter(inbox, body="Mine", Date=format_datetime(lease.start)), inbox)
        assert lease.assert_exactly_one("Report", 0).text.strip() == "Mine"


def test_mail_that_outlasts_the_rest_is_known_by_its_date(dovecot, pool_dsn, inbox):
    with (
        dovecot.source(inbox) as source,
        Pool({inbox: source}, pool_dsn).lease(label=False) as lease,
    ):
        dovecot.put(inbox, letter(inbox, Date=format_datetime(lease.start - timedelta(hours=2))))
        assert miss(lease).cause == "earlier_run"
        dovecot.put(inbox, letter(inbox), folder="Junk")
        assert miss(lease).cause == "other_inbox"


@pytest.mark.parametrize("label", [True, False])
@pytest.mark.parametrize("ending", ["miss", "unasked", "duplicate", "death"])
def test_an_inbox_rests_after_a_lease_that_is_not_settled(
    pool, pool_dsn, mail_server, label, ending
):
    lease = pool.lease(label=label)
    assert refusal(pool.lease) == "no_lease"
    if ending == "miss":
        send(mail_server, lease.address, f"Welcome {lease.label}")
        assert lease.wait_for("Welcome")
        miss(lease)
    elif ending == "duplicate":
        mail_server.duplicate()
        send(mail_server, lease.address, f"Report {lease.label}")
        with pytest.raises(AssertionError, match="got 2"):
            lease.assert_exactly_one("Report")
    if ending == "death":
        with psycopg.connect(pool_dsn) as conn:
            for table, column in (claims.TABLE, "expires_at"), (claims.RESTS, "since"):
                conn.execute(f"UPDATE {table} SET {column} = {column} - interval '10 min'")
    else:
        lease.release()
    assert refusal(partial(pool.lease, wait=600)) == "resting"
    assert pool.lease(label=False, rest=0)


def test_a_lease_with_a_label_neither_waits_for_a_rest_nor_ends_it(pool, mail_server):
    pool.lease(label=False).release()
    with pool.lease() as lease:
        send(mail_server, lease.address, lease.label)
        assert lease.wait_for()
    assert refusal(pool.lease) == "resting"


def test_no_order_gives_out_an_inbox_that_is_held_or_resting(race, race_db):
    table, hour = claims.Claims(race_db.dsn, ["a@example.test"]), timedelta(hours=1)
    table.claim(hour, rest=hour).release()

    def miss_once():
        if claim := table.claim(hour, rest=hour):
            claim.release(settled=False)
        return bool(claim)

    def check(run):
        assert sum(run.results) == 1

    assert race.explore([miss_once] * 2, check=check).complete


def test_the_test_server_keeps_the_same_rules(mail_server, inbox):
    take = partial(mail_server.lease, address=inbox)
    with take(label=False) as lease:
        assert refusal(take) == "no_lease"
        with pytest.raises(PublishraceError, match="by the subject"):
            lease.wait_for()
        mail_server.delay(2 * 3600)
        send(mail_server, inbox)
        assert miss(lease).cause == "after_window"
    assert refusal(take) == "resting"
    mail_server.advance(1.5 * 3600)
    with take(label=False) as lease:
        mail_server.advance(0.6 * 3600)
        assert miss(lease).cause == "earlier_run"
        send(mail_server, inbox, Date="Mon, 01 Jan 2001 00:00:00 +0000")
        assert lease.assert_exactly_one("Report")
    assert take(label=False)
