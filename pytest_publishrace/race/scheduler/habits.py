"""What one race has learned about how the application waits and what it does unasked. No I/O.

Silence does not say whether an actor is slow or waits for another. So each place where an actor
falls silent is tried: wait a little, then let the others go, and see what wakes it.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from pytest_publishrace.race.search.model import Pruning

FIRST_GRACE = 0.02
LONGEST_TRIAL = 0.25


@dataclass
class Site:
    """A place where an actor falls silent."""

    patience: float
    slow: bool = False
    """Time alone ends the silence."""
    needs_others: bool = False
    """Another actor's step ended it. If time does too, that is the actor giving up."""
    lags: bool = False
    """It needs the others, but notices them only on a timer."""
    outwaited: float = 0.0


class Habits:
    def __init__(self, pruning: Pruning) -> None:
        self.pruning = pruning
        self.unpruned_because = ""
        self.lessons = 0
        """Grows when something is learned that makes the earlier runs no guide."""
        self.background: set[int] = set()
        self.polls: set[int] = set()
        self.followed_by_a_disconnect: set[int] = set()
        """Their replies are steps, so that others can meet the locks that a disconnect frees."""
        self.follows: defaultdict[Hashable, set[int]] = defaultdict(set)
        self.own_senders: set[int] = set()
        """Actors that have been seen to send their statements from their own thread."""
        self.pauses: set[Hashable] = set()
        self.sites: dict[Hashable, Site] = {}
        self.grace = FIRST_GRACE
        self.strikes = 0
        """Departures from the plan that nothing explained."""
        self.careful = False
        self.stalls = False
        self.twins_differ = False

    def prune_less(self, pruning: Pruning, reason: str = "") -> bool:
        if pruning.value <= self.pruning.value:
            return False
        self.pruning, self.unpruned_because = pruning, reason
        self.lessons += 1
        return True

    def stop_pruning(self, reason: str) -> bool:
        return self.prune_less(Pruning.TWIN_STARTS, reason)

    def learn_that_twins_differ(self) -> None:
        self.lessons += not self.twins_differ
        self.twins_differ = True
        self.prune_less(Pruning.DISTINCT_TWINS)

    def learn_disconnect(self, signature: int) -> None:
        self.lessons += signature not in self.followed_by_a_disconnect
        self.followed_by_a_disconnect.add(signature)

    def learn_stalls(self) -> None:
        self.stop_pruning("an actor waits for another outside the database")
        self.lessons += not self.stalls
        self.stalls = True

    def learn_background(self, signatures: set[int]) -> bool:
        if signatures <= self.background:
            return False
        self.background |= signatures
        self.relearn()
        return True

    def relearn(self) -> None:
        """Drop what may have been concluded from requests that were not the actors' steps."""
        self.sites.clear()
        self.follows.clear()
        self._doubt_conclusions()

    def _doubt_conclusions(self) -> None:
        self.lessons += 1
        self.strikes, self.stalls = 0, False
        if self.unpruned_because:
            self.pruning, self.unpruned_because = Pruning.FULL, ""

    def wait_longer(self) -> bool:
        if self.grace > 1:
            return False
        self.grace *= 4
        self.careful = True
        self.sites.clear()
        return True

    def outwaited(self, site: Site, seconds: float) -> None:
        site.outwaited = max(site.outwaited, seconds)
        if not site.slow:
            site.patience = 0.0

    def woke_alone(self, site: Site, seconds: float, since_a_step: float | None) -> None:
        """`since_a_step` is None if the others had not yet been let go."""
        if site.needs_others or site.lags:
            return
        if since_a_step is not None:
            self._doubt_conclusions()
            site.lags = site.slow and since_a_step < site.outwaited / 2
            if site.lags:
                site.patience = 4 * since_a_step + self.grace
                return
        site.slow = True
        site.patience = max(site.patience, 4 * seconds + self.grace)

    def woke_in_a_step(self, site: Site, silent_for: float, others_ran_for: float) -> None:
        if site.needs_others or site.slow:
            return
        trial = min(2 * silent_for, LONGEST_TRIAL)
        if others_ran_for > site.outwaited / 2 and site.outwaited < trial:
            site.patience = trial  # the others took long enough for a timer to have fired
            self.lessons += 1
        else:
            site.needs_others = True
