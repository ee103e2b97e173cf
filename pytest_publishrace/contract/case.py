"""A check with its parameters filled in: what becomes one pytest item."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pytest_publishrace.contract.rules import MODEL, RULES, Rule
from pytest_publishrace.contract.stage import QUIET, Pace
from pytest_publishrace.contract.target import Extras

WAYS = ("burst", "explore")
PUBLISHES = ("first", "republish")
CASES: list["Case"] = []


@dataclass(frozen=True)
class Case:
    number: int | None
    """None for the model, which stands for all the rules at once."""
    function: Callable[..., None]
    arguments: dict[str, str] = field(default_factory=dict)
    pace: Pace = QUIET
    needs: str | None = None
    """The optional part of the target that the check cannot do without."""
    explores: bool = False
    """It searches, though it has no `way` that says so in its name."""

    @property
    def rule(self) -> Rule:
        return RULES[self.number] if self.number else MODEL

    @property
    def name(self) -> str:
        prefix = f"rule_{self.number:02}_" if self.number else ""
        variant = f"[{'-'.join(self.arguments.values())}]" if self.arguments else ""
        return f"test_{prefix}{self.function.__name__}{variant}"

    def reason_to_skip(self, extras: Extras) -> str | None:
        if self.number and self.number in extras.skip:
            return f"the target skips rule {self.number}: {extras.skip[self.number]}"
        if self.needs == "polls":
            why = f"rule {self.number} is for a target whose orchestrator has a `poll` route"
            return None if extras.routes.poll else why
        if self.needs and not getattr(extras, self.needs):
            return f"rule {self.number} needs the target's optional `{self.needs}`"
        return None


def check(
    number: int | None,
    *,
    pace: Pace = QUIET,
    needs: str | None = None,
    explores: bool = False,
    **choices: Sequence[str],
) -> Callable[[Callable[..., None]], None]:
    """Register a function of a Trial, as one case for each combination of `choices`."""

    def register(function: Callable[..., None]) -> None:
        CASES.extend(
            Case(number, function, dict(zip(choices, chosen, strict=True)), pace, needs, explores)
            for chosen in itertools.product(*choices.values())
        )

    return register
