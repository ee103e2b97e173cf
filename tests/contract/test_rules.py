import re

import pytest

from fixtures.publishers import broken, sound
from pytest_publishrace.contract.builtin import Reference
from pytest_publishrace.contract.checks import all_cases
from pytest_publishrace.contract.rules import RULES
from pytest_publishrace.contract.target import Answer, Extras
from pytest_publishrace.contract.trial import App, Trial
from pytest_publishrace.errors import PublishraceError

# For each faulty publisher: the check that must catch it, and what that must say.
CAUGHT = {
    "R01TrustsThatItIsFirst": ("[explore]", "asked for 2 deploys"),
    "R02ReadsThenClaims": ("[explore]", "asked for 2 deploys"),
    "R03NamesTheRowItSawEarlier": ("[first-explore]", "not every loser got its id"),
    "R04BlamesTheSlug": ("[explore]", "slug_taken"),
    "R05ChecksTheSlugWithoutAnIndex": ("[explore]", "One of two projects should get the slug"),
    "R06NeverReclaims": ("is_reclaimed[first]", "deployed nothing"),
    "R06ReclaimsWithTheOldHeartbeat": ("[explore]", "reclaimers of a dead build asked for"),
    "R07GivesUpTooSoon": ("[first]", "silent for 0:04:00"),
    "R08HasNoHeartbeat": ("", "No heartbeat was being written"),
    "R08BeatsAnotherColumn": ("", "0:08:00 into a running build"),
    "R09CleansUpRunningBuilds": ("[first]", "changed a running build"),
    "R09CleansUpFinishedBuilds": ("[first]", "went live an hour ago"),
    "R10KeepsTheErrorWhileBuilding": ("[first]", "While the next attempt is building"),
    "R11GoesDownWhileBuilding": ("", "During a republish"),
    "R11GoesDownOnFailure": ("", "After a failed republish"),
    "R12AllowsOneBuildInAll": ("no_other_app", "While another app was building"),
    "R13MailsForLosers": ("[first-explore]", "No build was made to fail"),
    "R13MailsTwice": ("[burst]", "2"),
    "R14WorkspaceShowsAnError": ("[succeeds]", "stopped while the build was running"),
    "R14WorkspaceAssumesSuccess": ("[fails]", "The workspace that lost to it shows"),
    "R14AgentIsToldOfAFailure": ("agent", "Try again"),
    "R15ForgetsTimeouts": ("timeout", "still shows as building"),
    "R15StoresNoErrorForARefusal": ("[refuses]", "no error is stored"),
    "R16FailsWithoutTheToken": ("running[fails]", "old owner woke and changed"),
    "R16SucceedsWithoutTheToken": ("running[succeeds]", "old owner woke and changed"),
    "R16BeatsWithoutTheToken": ("heartbeat", "goes on refreshing"),
    "R16OverwritesAFinishedBuild": (
        "frozen_owner_leaves_the_new_result[succeeds]",
        "after the old owner woke",
    ),
    "R17SetsTheHeartbeatLater": ("[republish]", "after the owner died"),
    "R18RetriesWithoutAKey": ("", "started 2 builds"),
    "R19GivesUpAtTheFirstFailedPoll": ("[error]", "The build still runs"),
}


def test_every_rule_has_a_check_and_a_faulty_publisher():
    assert set(CAUGHT) == {name for name in vars(broken) if re.match(r"R\d\d", name)}
    assert {int(name[1:3]) for name in CAUGHT} == set(RULES) == set(range(1, 20))
    assert {case.number for case in all_cases()} == {*RULES, None}


@pytest.mark.parametrize("name", CAUGHT)
def test_a_rule_catches_its_fault(verdicts, name):
    variant, words = CAUGHT[name]
    target = getattr(broken, name)()
    _, failure = next(verdicts(target, f"rule_{name[1:3]}", re.escape(variant)))
    assert isinstance(failure, AssertionError)
    assert words in str(failure)


@pytest.mark.parametrize("name", ["Background", "RowPerAttempt", "SessionLock"])
def test_other_sound_designs_pass(verdicts, name):
    repeats = r"republish-|\[republish|rule_(04|05|12|13).*explore|frozen.*fails"
    results = verdicts(getattr(sound, name)(), publishers=2, stories=5, without=repeats)
    unpassed = {case: why for case, why in results if why}
    assert {case: why for case, why in unpassed.items() if isinstance(why, AssertionError)} == {}
    assert len(unpassed) == (1 if name == "SessionLock" else 0)  # a lock is never reclaimed


def test_the_reference_outlasts_a_lost_reply_and_a_failed_poll(verdicts):
    assert [failure for _, failure in verdicts(sound.Polling(), "rule_1[89]")] == [None] * 3


def test_the_model_shrinks_a_fault_to_a_short_story(verdicts):
    [(_, failure)] = verdicts(broken.R10KeepsTheErrorWhileBuilding(), "model")
    story = re.findall(r"^  \d+\. (.*)", str(failure), re.M)
    assert len(story) == 3
    assert story[1].endswith("build fails")


def test_a_death_ends_the_wait_for_a_failure_mail(verdicts):
    class Dying(Reference):
        patience, is_dead = 3600, False

        def start(self, settings):
            super().start(settings)
            self.publisher.mail_failure = lambda *_: setattr(self, "is_dead", True)

        def assert_running(self):
            if self.is_dead:
                raise PublishraceError("the mailer died")

    with pytest.raises(PublishraceError, match="the mailer died"):
        next(verdicts(Dying(), "sends_one_mail.burst"))


@pytest.mark.parametrize(("instances", "kinds"), [(1, [0, 0, 0]), (2, [0, 1, 0])])
def test_the_publishers_of_one_instance_are_one_callable(instances, kinds):
    """Or a search would try each of their orders again with the names swapped."""
    trial = Trial.__new__(Trial)
    trial.extras = Extras(instances=instances, publish_on=lambda n, *_: Answer("accepted", n))
    publishers = list(trial.spread(App(1, "slug"), "ABC").values())
    assert [publishers.index(one) for one in publishers] == kinds
    assert [one().deployment_id for one in publishers] == kinds
