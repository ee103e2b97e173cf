"""What each rule says, and what usually breaks it."""

from typing import NamedTuple


class Rule(NamedTuple):
    text: str
    usual_cause: str


RULES = {
    1: Rule(
        "Simultaneous first publishes of one app ask the orchestrator for exactly one deploy",
        "Each caller looks for a running build, finds none and inserts its own. Let a unique "
        "index pick the winner, and deploy only if your INSERT wrote a row.",
    ),
    2: Rule(
        "Simultaneous republishes of a live app ask the orchestrator for exactly one deploy",
        "The status is read in one statement and set in another, or the claim leaves the old "
        "heartbeat. Claim with one conditional UPDATE, and deploy only if it changed a row.",
    ),
    3: Rule(
        "Every loser gets publish_in_progress with the id of the deployment that is running",
        "The loser answers from what it read before the winner claimed, or a database error "
        "reaches the caller. Read the running deployment after losing the claim.",
    ),
    4: Rule(
        "A slug collision with the same project's own running publish is publish_in_progress, "
        "never slug_taken",
        "Every unique violation is taken for a slug in use. Look up whose row it is.",
    ),
    5: Rule(
        "A slug held by another project is slug_taken; of two projects racing for a slug, "
        "exactly one gets it",
        "The slug is checked with a SELECT and has no unique index, or the index's error is not "
        "turned into slug_taken.",
    ),
    6: Rule(
        "A build silent for ten minutes is reclaimed and the new publish runs; of simultaneous "
        "reclaimers, exactly one wins",
        "The claim has no clause for a stale heartbeat, or does not renew the heartbeat in the "
        "same statement. If your times are not timestamp columns, give the target an `advance`.",
    ),
    7: Rule(
        "A build silent for less than the threshold is not reclaimed",
        "The threshold is too short or in the wrong unit, or the claim keeps the last build's "
        "heartbeat. If yours is shorter on purpose, set the target's `stale_after`.",
    ),
    8: Rule(
        "A build that takes an hour and keeps its heartbeat keeps its claim",
        "There is no heartbeat, it ignores the heartbeat_interval that the target was started "
        "with, or staleness is measured from the start of the build.",
    ),
    9: Rule(
        "A new publish never marks a live one as failed; clean-up touches only dead rows",
        'A clean-up step fails every running build as "superseded". Limit it to rows that are '
        "building and whose heartbeat is stale.",
    ),
    10: Rule(
        "A new attempt shows no error from the one before, while building or after; a new "
        "failure shows its own",
        "The claim does not clear the error column, or a failure keeps the first error.",
    ),
    11: Rule(
        "A live app stays live during a republish and after a failed one",
        "One status column says both how the last attempt went and whether a release is served. "
        "Keep the two apart.",
    ),
    12: Rule(
        "Publishes of different apps do not block each other",
        "A lock or a claim is not keyed by the project, or one worker or connection is kept for "
        "the length of a build.",
    ),
    13: Rule(
        'A race sends no "publish failed" mail; a build that really fails sends exactly one',
        "Losers deploy too and their releases fail, or losing the claim goes through the error "
        "handler that sends the mail.",
    ),
    14: Rule(
        "A losing workspace follows the running build to its end; a losing agent is told to "
        "wait, not that something failed",
        "The caller treats publish_in_progress like any other error.",
    ),
    15: Rule(
        "When the orchestrator refuses, fails or times out, the claim is released and the error "
        "is stored",
        "Only a failure that the orchestrator reports is handled. Release the claim on every "
        "way out of the call, network errors and timeouts included.",
    ),
    16: Rule(
        "An owner that wakes after being reclaimed cannot overwrite the new attempt's state, "
        "error or heartbeat",
        "The owner's writes find the row by id alone. Give each claim a new token, and put it "
        "in the WHERE clause of every later write.",
    ),
    17: Rule(
        "Whichever step an owner dies at, the app can be published again once the threshold has "
        "passed",
        "Between two statements the row is in a state that nothing reclaims, such as building "
        "with a NULL heartbeat. Write the claim and its heartbeat together.",
    ),
    18: Rule(
        "When the reply to a deploy is lost, a retry does not start a second build",
        "The deploy is sent again after a network error, by your code or your HTTP client. Send "
        "the same idempotency key with each try, or do not retry. If yours is not in the "
        "Idempotency-Key header, set the orchestrator's `idempotency_key`.",
    ),
    19: Rule(
        "One failed poll does not free the claim while the build runs",
        "An error from a poll is taken for the build's failure. Poll again, and give up only "
        "after several failures in a row.",
    ),
}
MODEL = Rule(
    "Any mix of publishes, failures, crashes and passing time keeps to the rules",
    "Something is left over from an earlier attempt. The story is the shortest one found.",
)
