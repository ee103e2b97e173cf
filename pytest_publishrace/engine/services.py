"""The services of one test."""

from collections.abc import Hashable

from pytest_publishrace.engine.activity import Activity
from pytest_publishrace.engine.loops import Loop
from pytest_publishrace.engine.service import Service


class Services(list[Service]):
    """It lasts as long as the application does, and so does what it remembers of it."""

    def __init__(self) -> None:
        super().__init__()
        self.activity = Activity()
        self.racing = False
        self.loop: Loop | None = None
        """Where the application's coroutines run, once the test has a race."""
        self.heard: set[int] = set()
        """Threads that wake on a timer, and have been seen to send nothing when they do."""
        self.prompt: set[Hashable] = set()
        """Work that nobody waits for, and that has come after its step with no timer due."""
        self.quiet: set[Hashable] = set()
        """Places after which the application's timers were waited for in vain."""
