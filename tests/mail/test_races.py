"""The pool's claim under our own explorer, and mail as a step of a race."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

import psycopg
import pytest

from pytest_publishrace import MailNotFound, RaceFound, SerialFailure
from pytest_publishrace.mail import Lease, Pool, claims
from pytest_publishrace.mail.pool import NoFreeInbox
from tests.mail.letters import send

WINDOW = timedelta(minutes=5)


def claimer(race_db, inboxes=1):
    table = claims.Claims(race_db.dsn, [f"pool{n}@example.test" for n in range(inboxes)])
    return partial(table.claim, WINDOW)


def dead_holder(race_db, claim):
    dead = claim()
    race_db.advance(2 * WINDOW)
    return dead


def one_holder_each(inboxes):
    def check(run):
        won = [claim for claim in run.results if claim]
        assert len(won) == len({claim.address for claim in won}) == inboxes, "shared or unused"

    return check


def winner_keeps_the_inbox(claim):
    def check(run):
        # A claim skips a row that a release has locked, so the winner may come only now.
        won = [each for each in [*run.results, claim()] if each]
        assert [each.held() for each in won] == [True], "freed by the old holder"

    return check


@pytest.mark.parametrize(("inboxes", "expired"), [(1, False), (2, False), (1, True)])
def test_three_runs_never_share_an_inbox(race, race_db, inboxes, expired):
    claim = claimer(race_db, inboxes)
    if expired:
        dead_holder(race_db, claim)
    report = race.explore([claim] * 3, check=one_holder_each(inboxes))
    assert report.complete
    assert report.schedules > 1


def test_a_claim_without_its_row_lock_is_caught(race, race_db, monkeypatch):
    monkeypatch.setattr(claims, "CLAIM", claims.CLAIM.replace("FOR UPDATE SKIP LOCKED", ""))
    with pytest.raises(RaceFound, match="shared or unused") as caught:
        race.explore([claimer(race_db)] * 2, check=one_holder_each(1))
    assert not isinstance(caught.value, SerialFailure)


def test_the_old_holder_cannot_free_a_reclaimed_inbox(race, race_db):
    claim = claimer(race_db)
    actors = [dead_holder(race_db, claim).release, claim, claim]
    assert race.explore(actors, check=winner_keeps_the_inbox(claim)).complete


def test_a_release_that_does_not_name_its_lease_is_caught(race, race_db, monkeypatch):
    monkeypatch.setattr(claims, "RELEASE", claims.RELEASE.replace("AND lease_id = %(id)s", ""))
    claim = claimer(race_db)
    actors = [dead_holder(race_db, claim).release, claim]
    with pytest.raises(RaceFound, match="freed by the old holder"):
        race.explore(actors, check=winner_keeps_the_inbox(claim))


def test_a_run_that_dies_or_freezes_loses_its_lease(race, race_db, mail_server):
    pool, faults = Pool({"pool0@example.test": mail_server}, race_db.dsn), set()

    def take():
        with suppress(NoFreeInbox):
            return pool.lease(WINDOW)

    def is_live(result):
        with suppress(MailNotFound):
            return isinstance(result, Lease) and result.received() == []
        return False

    def check(run):
        faults.add(run.fault and run.fault.kind)
        assert sum(map(is_live, run.results)) in ((0, 1) if run.fault else (1,))
        race_db.advance(2 * WINDOW)
        assert take()

    assert race.explore([take] * 2, check=check, faults=["crash", "freeze"]).complete
    assert faults == {None, "crash", "freeze"}


def test_sends_are_steps_and_each_run_starts_from_the_same_mail(
    race, mail_server, inbox_lease, race_db
):
    send(mail_server, inbox_lease.address, "Before")
    orders = set()

    def sender(name):
        def act():
            with psycopg.connect(race_db.dsn, autocommit=True) as conn:
                conn.execute("SELECT 1")
            for number in "12":
                send(mail_server, inbox_lease.address, name + number)

        return act

    def check(run):
        first, *others = (mail.subject for mail in inbox_lease.received())
        assert (first, sorted(others)) == ("Before", ["a1", "a2", "b1", "b2"])
        orders.add(tuple(others))

    assert race.explore([sender("a"), sender("b")], check=check).complete
    assert len(orders) == 6
    assert inbox_lease.assert_exactly_one().subject == "Before"


@pytest.mark.parametrize("fault", ["crash", "lost_reply"])
def test_a_fault_while_sending_makes_a_second_mail(race, race_db, mail_server, inbox_lease, fault):
    race_db.execute("CREATE TABLE sent (id int PRIMARY KEY)")

    def notify():
        with psycopg.connect(race_db.dsn) as conn:
            if conn.execute("INSERT INTO sent VALUES (1) ON CONFLICT DO NOTHING").rowcount:
                send(mail_server, inbox_lease.address)

    def check(run):
        inbox_lease.assert_exactly_one("Report")

    assert race.explore([notify] * 2, check=check).complete
    with pytest.raises(RaceFound, match="Expected exactly one mail"):
        race.explore([notify] * 2, check=check, faults=[fault])
