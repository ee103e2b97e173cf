"""The checks. Importing a module registers its cases."""

from pytest_publishrace.contract.case import CASES, Case
from pytest_publishrace.contract.checks import (
    callers,
    claim,
    faults,
    model,
    replies,
    silence,
    state,
)

__all__ = ["all_cases", "callers", "claim", "faults", "model", "replies", "silence", "state"]


def all_cases() -> list[Case]:
    """By pace first, since each change of pace restarts the application."""
    return sorted(CASES, key=lambda case: (case.pace, case.number is None, case.number))
