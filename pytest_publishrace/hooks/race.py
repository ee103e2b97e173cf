"""The `race` fixture and its reports."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_publishrace.race.outside import Outside


@pytest.fixture
def _publishrace_outside() -> Outside:
    from pytest_publishrace.race.outside import Outside

    return Outside()
