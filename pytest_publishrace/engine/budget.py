"""How far a search may go. No I/O and no clock."""

from dataclasses import dataclass

RUNS, STEPS = 2000, 100_000
STEPS_IN_A_SECOND = 1000
"""What the application's own waits count for. They are the same on every machine."""
SPARE_STEPS, SPARE_SECONDS = 1200, 10
"""For orders that only a race through memory could tell from those that were tried."""


@dataclass
class Spent:
    runs: int = 0
    steps: int = 0
    waited: float = 0.0


@dataclass(frozen=True)
class Budget:
    runs: int = RUNS
    steps: int | None = STEPS

    @classmethod
    def of(cls, runs: int | None) -> "Budget":
        return cls() if runs is None else cls(runs, None)

    def has_ended(self, spent: Spent, switches: int) -> bool:
        """Steps end a search only once it has shown something."""
        steps = spent.steps + spent.waited * STEPS_IN_A_SECOND
        return spent.runs >= self.runs or (steps >= (self.steps or steps + 1) and switches >= 1)

    def spare_steps(self, steps: int, waited: float) -> int:
        """Given a run with that many steps, in which the application waited that long."""
        affordable = SPARE_SECONDS * steps / waited if waited else SPARE_STEPS
        return int(min(SPARE_STEPS, self.runs, affordable))
