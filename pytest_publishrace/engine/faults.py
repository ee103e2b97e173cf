"""The faults that a search can inject."""

from typing import NamedTuple

from pytest_publishrace.engine.service import Operation


class FaultKind(NamedTuple):
    letter: str
    """In a schedule."""
    text: str
    """In a timeline."""
    version: int = 1
    """The first format of schedules that has its letter."""
    excuses: bool = True
    """The actor that it strikes may raise."""


FAULTS = {
    "crash": FaultKind("C", "dies here"),
    "freeze": FaultKind("F", "freezes here, and time passes"),
    "lost_commit": FaultKind("L", "the commit succeeds, but its reply is lost"),
    "lost_reply": FaultKind("R", "the call succeeds, but its reply is lost"),
    "lock_timeout": FaultKind("T", "its lock_timeout ends the wait", version=2),
    "error_status": FaultKind("E", "the call has no effect, and is answered 503", version=2),
    "duplicate_webhook": FaultKind("W", "this webhook comes twice", version=2, excuses=False),
}
OF_ACTORS = ("crash", "freeze")
"""These strike before any step. The others belong to an operation."""


class Strike(Operation):
    """Stands for a fault in the timeline."""

    kind = "fault"

    def __init__(self, fault: str) -> None:
        self._fault = fault

    @property
    def text(self) -> str:
        return FAULTS[self._fault].text
