"""What a race asks of the test runner around it."""

from pytest_publishrace.engine.search.shards import Share
from pytest_publishrace.engine.verdict import Report
from pytest_publishrace.errors import RaceFound


class Host:
    """These are the answers when there is no runner."""

    def asked_for(self) -> str | None:
        """A schedule to replay instead of exploring."""
        return None

    def last_failure(self) -> str | None:
        return None

    def share(self) -> Share | None:
        return None

    def on_progress(self, report: Report) -> None:
        pass

    def on_pass(self, method: str, report: Report) -> None:
        pass

    def on_failure(self, method: str, found: RaceFound) -> str:
        """Return the last lines of the failure's text."""
        return found.schedule and f'Replay it: race.replay("{found.schedule}", actors, check=check)'
