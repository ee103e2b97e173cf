"""Lets Hypothesis write stories, and shortens the first that fails."""

import time
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.errors import Flaky
from hypothesis.stateful import run_state_machine_as_test

from pytest_publishrace.contract.case import check
from pytest_publishrace.contract.story import Event, Story
from pytest_publishrace.contract.trial import Trial

MODELLED_RULES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 15}
SHRINK_SECONDS = 60


@check(None)
def model(trial: Trial) -> None:
    if skipped := MODELLED_RULES & set(trial.extras.skip):
        pytest.skip(f"the model holds a target to rule {min(skipped)}, which this one skips")
    if story := _first_failure(trial):
        story = _shrink(trial, story)
        lines = "".join(f"\n  {n}. {line}" for n, line in enumerate(story.lines, 1))
        raise AssertionError(f"Of projects A, B and C, C wants A's slug.{lines}\n{story.failure}")


def _first_failure(trial: Trial) -> Story | None:
    stories: list[Story] = []

    @seed(0)
    class Recorded(Story):
        def __init__(self) -> None:
            super().__init__(trial)
            stories.append(self)

    plan = settings(
        max_examples=trial.sizes.stories,
        stateful_step_count=25,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    try:
        run_state_machine_as_test(Recorded, settings=plan)
    except (AssertionError, Flaky):  # a burst's failure need not repeat to be true
        for story in stories:
            if story.failure:
                return story
        raise
    return None


def _shrink(trial: Trial, story: Story) -> Story:
    """Leave out one event at a time.

    Hypothesis's own shrinking takes hundreds of runs of a real application, and leaves events in.
    """
    deadline = time.monotonic() + SHRINK_SECONDS
    at = len(story.events) - 1
    while at >= 0 and time.monotonic() < deadline:
        story = _failure_of(trial, story.events[:at] + story.events[at + 1 :]) or story
        at = min(at, len(story.events)) - 1
    return story


def _failure_of(trial: Trial, events: list[Event]) -> Story | None:
    story = Story(trial)
    with suppress(AssertionError):
        for event in events:
            story.play(event)
    story.teardown()
    return story if story.failure else None
