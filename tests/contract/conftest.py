import re
from contextlib import ExitStack

import pytest

from pytest_publishrace.contract.checks import all_cases
from pytest_publishrace.contract.sizes import Sizes
from pytest_publishrace.contract.stage import Stage
from pytest_publishrace.contract.trial import Trial
from pytest_publishrace.engine.api import Race


@pytest.fixture
def verdicts(_publishrace_server):
    """Run the cases whose name has all the patterns, and yield (name, failure or None) for each."""

    def run(target, *words, publishers=3, stories=20, without=None):
        sizes = Sizes(publishers, rounds=2, budget=900, stories=stories)
        stage = stack.enter_context(Stage(target, _publishrace_server))
        for case in all_cases():
            if without and re.search(without, case.name):
                continue
            if all(re.search(word, case.name) for word in words) and not case.reason_to_skip(
                stage.extras
            ):
                stage.run_at(case.pace)
                try:
                    with (
                        Race(stage.db, stage.services) as race,
                        Trial(stage, race, sizes) as trial,
                    ):
                        case.function(trial, **case.arguments)
                except (AssertionError, pytest.skip.Exception) as failure:
                    yield case.name, failure
                else:
                    yield case.name, None

    with ExitStack() as stack:
        yield run
