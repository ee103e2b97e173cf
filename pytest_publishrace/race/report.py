"""What a race that found nothing has shown."""

from dataclasses import dataclass, field


@dataclass
class Report:
    schedules: int = 0
    """Runs made."""
    complete: bool = False
    """Every distinct order was tried."""
    switches: int | None = None
    """Every order with up to this many forced switches was tried."""
    spread: float | None = None
    """For a burst: seconds from the first actor's start to the last one's, median of the rounds."""
    failed_rounds: int = 0
    verdict: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return "; ".join([self.verdict, *self.notes])

    def __str__(self) -> str:
        return self.summary


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun[-1] == 'h' else 's'}"
