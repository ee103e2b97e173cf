"""How a fake service takes part in races: its calls are steps, and its state is restored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol


class Dropped(Exception):
    """An injected fault: the service must close the connection without a reply."""


class Service(Protocol):
    def save(self) -> Any:
        """Return what `restore` needs to bring the present state back, any number of times."""

    def restore(self, saved: Any) -> None: ...


class Call:
    """One call to a service. Outside a race it never waits."""

    def __init__(self, service: str, action: str, detail: str, peer_port: int | None) -> None:
        self.service = service
        self.action = action
        self.detail = detail
        self.peer_port = peer_port
        self.outcome = ""
        """Set by the service, for the timeline."""
        self.awaits_follow_up: Callable[[], bool] = bool
        """Set by the service: true while the caller has yet to come back, as it does to poll."""

    def begin(self) -> None:
        """Wait for the caller's turn."""

    def outlast_others(self) -> None:
        """Wait until the other actors have had their answer, or cannot move."""

    def end(self) -> None:
        """Tell the race that the call has had its effect."""


class Outside:
    """The services of one test."""

    def __init__(self) -> None:
        self.services: list[Service] = []
        self.make_call: Callable[[str, str, str, int | None], Call] = Call

    @property
    def racing(self) -> bool:
        return self.make_call is not Call

    @contextmanager
    def step(
        self, service: str, action: str, detail: str = "", peer_port: int | None = None
    ) -> Iterator[Call]:
        """Wrap the effect of one call, and send the reply afterwards. It blocks the thread.

        `action` is the same in every run ("deploy"); `detail` may vary. `peer_port` is the
        caller's TCP port, if any. Entering or leaving may raise `Dropped`.
        """
        call = self.make_call(service, action, detail, peer_port)
        call.begin()
        try:
            yield call
        finally:
            call.end()
