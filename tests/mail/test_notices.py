import pytest

from pytest_publishrace.mail import lease_alias, lease_shared
from tests.mail.letters import letter, miss, post
from tests.mail.notices import BOUNCES, LOOKALIKES, REPLIES, notice


def answered(server, inbox, layout):
    lease = lease_shared(server, inbox)
    post(server, notice(layout, inbox, f"Report {lease.label}", inbox), inbox)
    return lease


@pytest.mark.parametrize("name", BOUNCES)
def test_a_bounce_is_a_miss_with_the_servers_reason(mail_server, inbox, name):
    layout, reason = BOUNCES[name]
    error = miss(answered(mail_server, inbox, layout))
    assert error.cause == "bounced"
    assert reason in str(error)
    assert "550 913" not in str(error)


@pytest.mark.parametrize("name", REPLIES)
def test_an_automatic_reply_is_not_the_mail(mail_server, inbox, name):
    assert miss(answered(mail_server, inbox, REPLIES[name])).cause == "auto_reply"


@pytest.mark.parametrize("name", LOOKALIKES)
def test_an_applications_mail_is_neither(mail_server, inbox, name):
    assert answered(mail_server, inbox, LOOKALIKES[name]).assert_exactly_one("Report")


def test_a_bounce_speaks_of_one_lease_and_hides_no_mail(place, inbox):
    mine, other = lease_alias(place.source, inbox), lease_alias(place.source, inbox)
    place.deliver(notice(BOUNCES["postfix"][0], mine.address, "Report", inbox), inbox)
    assert (miss(mine).cause, miss(other).cause) == ("bounced", "nothing_arrived")
    place.deliver(letter(mine.address), mine.address)
    assert mine.assert_exactly_one(within=0).subject == "Report"


def test_a_help_desks_reply_is_had_by_asking_for_its_address(mail_server, inbox):
    lease = answered(mail_server, inbox, "From: help@example.test\n" + REPLIES["sieve"])
    assert miss(lease, sender="example.test").cause == "auto_reply"
    assert lease.wait_for(sender="help@example.test")
