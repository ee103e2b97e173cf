"""Lets Hypothesis write stories, and tells the shortest that fails."""

import sys
import time

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.errors import Flaky
from hypothesis.stateful import (
    run_state_machine_as_test,
)

from pytest_publishrace.contract.case import check
from pytest_publishrace.contract.story import Story
from pytest_publishrace.contract.trial import Trial

MODELLED_RULES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 15}
SHRINK_SECONDS = 20


class _ShortEnough(BaseException):
    """Gets past Hypothesis, which would shrink for five minutes when each try waits long."""


@check(None)
def model(trial: Trial) -> None:
    if skipped := MODELLED_RULES & set(trial.extras.skip):
        pytest.skip(f"the model holds a target to rule {min(skipped)}, which this one skips")
    failures: list[tuple[list[str], AssertionError]] = []
    deadline = float("inf")

    class Recorded(Story):
        def __init__(self) -> None:
            if time.monotonic() > deadline:
                raise _ShortEnough
            super().__init__(trial, [])

        def teardown(self) -> None:
            nonlocal deadline
            if isinstance(error := sys.exception(), AssertionError):
                failures.append((self.lines, error))
                deadline = min(deadline, time.monotonic() + SHRINK_SECONDS)
            super().teardown()

    plan = settings(
        max_examples=trial.sizes.stories,
        stateful_step_count=15,
        phases=[Phase.generate, Phase.shrink],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    try:
        run_state_machine_as_test(seed(0)(Recorded), settings=plan)
    except (AssertionError, Flaky, _ShortEnough):  # a burst's failure need not repeat to be true
        if not failures:
            raise
        lines, error = min(reversed(failures), key=lambda failure: len(failure[0]))
        story = "".join(f"\n  {n}. {line}" for n, line in enumerate(lines, 1))
        raise AssertionError(f"Of projects A, B and C, C wants A's slug.{story}\n{error}") from None
