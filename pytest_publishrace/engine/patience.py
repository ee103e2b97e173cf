"""How long to wait for an application that has fallen silent. No I/O and no clock.

Silence does not say whether an actor is slow or waits for another, and a timer does not say
whether it brings work or ends a wait. So the others go first, and what then ends the silence is
remembered for that site. A lesson only ever makes later runs wait longer.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from pytest_publishrace.engine.activity import HORIZON, Timer
from pytest_publishrace.engine.habits import Habits
from pytest_publishrace.engine.proc import Wait

GRACE = 0.02
"""Added to each wait, for a timer that fires late."""


class Cause(Enum):
    """What ends the silence at a site."""

    UNKNOWN = auto()
    TIME = auto()
    OTHERS = auto()
    BOTH = auto()
    """It needs the others, but notices them only on a timer."""


class Ending(Enum):
    """When a silence ended."""

    IN_A_STEP = auto()
    IN_A_WAIT = auto()
    AT_A_STANDSTILL = auto()
    ALONE = auto()
    """At a standstill, when every other actor had returned."""


@dataclass
class Site:
    cause: Cause = Cause.UNKNOWN
    patience: float = 0.0


@dataclass
class Silence:
    """Of a lane that owes an answer."""

    site: Site
    since: float
    until: float
    """It is waited for until then."""
    due: float
    """No timer fires before."""
    sleeps: bool
    gave_up: Callable[[float], bool]
    """Whether its timeout had fired by that time."""
    began_alone: bool = False
    """No other actor was under way, so none can have held a lock."""
    passed_over: bool = False


class Patience:
    def __init__(self, habits: Habits) -> None:
        self._habits = habits
        self.sites: defaultdict[Hashable, Site] = defaultdict(Site)
        self.probe = 0.0
        """How long to wait at a site that has not been tried, once work has come late."""
        self.has_met_timers = self.has_missed_work = False
        self.follow_up = 0.0
        """How long to wait for a caller that is to come back, once one has."""
        self.after: dict[Hashable, float] = {}
        """For each site that has been tried: how long work takes that nobody waits for."""

    def begin(
        self,
        site: Hashable,
        timers: Sequence[Timer],
        own: int | None,
        gave_up: Callable[[], bool],
        now: float,
    ) -> Silence:
        """`timers` are those that the step set going. `own` is the thread that does its work."""
        known, near = self.sites[site], [t for t in timers if t.due - now < self._habits.limit]
        self.has_met_timers = True
        mine = [timer for timer in near if timer.thread == own]
        near = mine or near
        sleeps = [timer.due + GRACE for timer in near if timer.kind is Wait.SLEEP]
        locks = (t for t in (mine if own else near) if t.kind is Wait.LOCK and t.is_local)
        timeout = min((timer.due for timer in locks), default=inf)
        patience = known.patience or (self.probe if known.cause is Cause.UNKNOWN else 0.0)
        return Silence(
            known,
            now,
            max([now + patience, *sleeps]),
            min((timer.due for timer in near), default=inf),
            bool(sleeps),
            lambda then: gave_up() or then >= timeout,
        )

    def end(self, silence: Silence, ending: Ending, now: float, stepped_at: float) -> bool:
        """Say whether a timeout fired only because others were held."""
        site, enough = silence.site, min(2 * (now - silence.since) + GRACE, self._habits.limit)
        is_a_pause = silence.sleeps or site.cause in (Cause.TIME, Cause.BOTH)
        if silence.gave_up(now) and not is_a_pause:
            others_were_held = ending in (Ending.IN_A_STEP, Ending.IN_A_WAIT)
            ended_alone = ending is Ending.ALONE and site.cause is not Cause.OTHERS
            if not (silence.began_alone if others_were_held else ended_alone):
                return others_were_held
            site.cause, site.patience = Cause.TIME, enough
            self._habits.reconsider()
        elif not silence.passed_over:
            if ending is not Ending.IN_A_STEP and not silence.sleeps:
                site.cause = Cause.TIME if site.cause is Cause.UNKNOWN else site.cause
                site.patience = max(site.patience, enough * (site.cause is Cause.TIME))
        elif ending is not Ending.IN_A_STEP or silence.sleeps:
            self._woke_late(silence, enough, now - stepped_at)
        elif site.cause is Cause.UNKNOWN:
            if now < silence.due or silence.until > silence.since:
                site.cause, site.patience = Cause.OTHERS, 0.0
            else:  # the others took long enough for a timer to have fired
                site.patience = enough
                self._habits.reconsider()
        return False

    def lag(self, silence: Silence) -> float:
        """How long after each step it may take to notice."""
        return silence.site.patience if silence.site.cause is Cause.BOTH else 0.0

    def for_more(self, site: Hashable) -> float:
        """How long to wait for work that nobody waits for."""
        self.has_met_timers = True
        return self.after.get(site, self.probe)

    def waited(self, site: Hashable, seconds: float | None) -> None:
        """`seconds` is how long the work took to come, if it did."""
        self.after[site] = max(self.after.get(site, 0.0), 2 * seconds + GRACE if seconds else 0.0)

    def followed_up(self, seconds: float) -> None:
        self.follow_up = min(max(self.follow_up, 4 * seconds + 10 * GRACE), self._habits.limit)

    def came_late(self, seconds: float) -> bool:
        """Work came that long after it may have been set going. Say whether that is news."""
        if self.probe >= min(seconds, self._habits.timeout):
            return False
        self.probe = min(2 * seconds, max(HORIZON, seconds + 10 * GRACE)) + GRACE
        self.after = {site: wait for site, wait in self.after.items() if wait}
        self._habits.reconsider()
        return True

    def _woke_late(self, silence: Silence, enough: float, since_a_step: float) -> None:
        site = silence.site
        waited = silence.until - silence.since
        if site.cause is Cause.BOTH and since_a_step <= site.patience:
            return
        if site.cause is Cause.BOTH or (site.patience and since_a_step < waited / 2):
            site.cause, site.patience = Cause.BOTH, 4 * since_a_step + GRACE
        elif enough > site.patience:
            site.cause, site.patience = Cause.TIME, enough
        else:
            return
        self._habits.reconsider()
