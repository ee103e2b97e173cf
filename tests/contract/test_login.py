"""Time passes for the claims and never for the login, wherever that is kept."""

import pytest

from fixtures.publishers import logins

ANYWHERE = ["Fixed", "Sliding", "IdleForTooLong", "Throttled", "Range", "Signed", "AmongTheClaims"]
DESIGNS = [
    *((name, per_project) for name in ANYWHERE for per_project in (False, True)),
    ("InTheClaimsRow", True),
    ("SeededClaims", False),
]


def target_of(name, per_project):
    target = getattr(logins, name)()
    target.per_project = per_project
    target.public_status = name == "IdleForTooLong"
    return target


@pytest.mark.parametrize(("name", "per_project"), DESIGNS)
def test_the_user_stays_in_while_a_claim_runs_out(verdicts, name, per_project):
    results = dict(verdicts(target_of(name, per_project), "is_reclaimed|rule_07|rule_11"))
    assert list(results.values()) == [None] * 5


@pytest.mark.parametrize("per_project", [False, True])
def test_no_renewal_falls_due_in_the_middle_of_a_search(verdicts, per_project):
    target = target_of("Throttled", per_project)
    assert [failure for _, failure in verdicts(target, "rule_11")] == [None]
    assert target.sql("SELECT bool_and(b > now() + '1 day') FROM a") == [(True,)]
