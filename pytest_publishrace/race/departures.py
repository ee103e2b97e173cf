"""What to do when a run does not go as the runs before it did.

A run that departs never counts as its planned order. Either the cause is found and the search
begins again, or the race is inconclusive.
"""

from collections import Counter

from pytest_publishrace.errors import Inconclusive
from pytest_publishrace.race.search.model import Effect, Status
from pytest_publishrace.race.table import printable
from pytest_publishrace.race.trials import Trial, Trials

MOST_TRIES_BY_CHANCE = 40
_LEAD = "The application would not follow the planned orders."
_ADVICE = (
    "Each run must depend on the order alone. Put in-memory state back with `reset=`, and seed "
    "or remove what is random. race.burst needs no repeatable order."
)


def _only_asks(effect: Effect, sql: str) -> bool:
    """Freeing an advisory lock, or LISTEN, leaves no lock behind either."""
    tag = effect.answer[0] if isinstance(effect.answer, tuple) and effect.answer else None
    is_select = isinstance(tag, bytes) and tag.startswith(b"SELECT")
    return tag == b"SET" or (is_select and (effect.footprint.writes <= 0 or "set_config" in sql))


class Departures:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._texts: dict[int, str] = {0: "its start"}
        self._harmless: dict[int, bool] = {}
        self._observed = False
        self._departed = False
        self._tries = 0
        self._first_writes: set[int] = set()

    def observe(self, trial: Trial) -> None:
        for step in trial.run.steps:
            if step.request and step.kind == "sql" and len(self._texts) < 10_000:
                signature = step.request.shape.signature
                self._texts.setdefault(signature, step.sql)
                if step.request.changed_rows and not self._observed:
                    self._first_writes.add(signature)
        for effect in trial.guide.effects:
            if locks := effect.locks:
                asks = _only_asks(effect, self._texts.get(effect.signature, ""))
                harmless = asks and not (locks.read or locks.has_xid or locks.advisory)
                self._harmless[effect.signature] = harmless and self._is_harmless(effect, True)
        if not self._observed:
            self._trials.arena.traffic.statements.clear()
        self._observed = True
        if not trial.guide.departure:
            self._tries = 0

    def may_try_again(self, trial: Trial) -> bool:
        """Whether chance, and not the application, may have turned the run aside."""
        departure = trial.guide.departure
        if not departure:
            return False
        self._tries += 1
        if trial.left_to_chance:
            return self._tries < MOST_TRIES_BY_CHANCE
        return self._tries == 1 and bool(self._trials.arena.background)

    def learn_from(self, trial: Trial) -> None:
        habits, departure = self._trials.habits, trial.guide.departure
        self._tries, self._departed = 0, True
        if departure and self._explains(departure.expected, departure.actual):
            return
        effects = departure[2:] if departure else ()
        habits.strikes += 1
        if habits.strikes == 1:
            return  # the first run warmed the application up
        if habits.stop_pruning("the actors share something outside the database"):
            return
        silent = any(effect.status in (Status.STALLED, Status.DONE) for effect in effects)
        if (silent or any(e.arrivals or e.others for e in effects)) and habits.sites:
            if habits.wait_longer():
                return
        elif not habits.careful:
            habits.careful = True
            return
        raise Inconclusive(f"{self._describe(trial)}\n{_ADVICE}")

    def _explains(self, expected: Effect, actual: Effect) -> bool:
        trials = self._trials
        if expected.signature != actual.signature:
            # Such as what a driver asks on each new connection.
            chatter = {e.signature for e in (expected, actual) if self._is_harmless(e, False)}
            if len(chatter) == 1:
                trials.arena.traffic.housekeeping |= chatter
                trials.habits.relearn()
            return len(chatter) == 1
        fewer, more = sorted((Counter(e.arrivals) for e in (expected, actual)), key=Counter.total)
        # If the actor itself is silent without it, the surplus may be the actor's own step.
        stalled = (
            Status.STALLED in (expected.status, actual.status) and not trials.habits.own_senders
        )
        return fewer < more and not stalled and trials.habits.learn_background(set(more - fewer))

    def _is_harmless(self, effect: Effect, default: bool) -> bool:
        return self._harmless.get(effect.signature, default)

    def refuse_vanished_writes(self) -> None:
        """A cache may spare later runs a read. If it spares a write, they ran other code."""
        traffic = self._trials.arena.traffic
        later = traffic.statements | traffic.unscheduled
        if self._departed and (vanished := self._first_writes - later):
            text = printable(self._texts[vanished.pop()])[:120]
            raise Inconclusive(f"{_LEAD} Only the first run made this write:\n  {text}\n{_ADVICE}")

    def _describe(self, trial: Trial) -> str:
        departure = trial.guide.departure
        if not departure:
            return _LEAD
        name = trial.run.names[departure.lane % len(trial.run.names)]
        before, now = (
            f"{printable(self._texts.get(e.signature, 'a commit or a call'))[:120]} "
            f"(and then was {e.status.name.lower()})"
            for e in (departure.expected, departure.actual)
        )
        return f"{_LEAD} After the same steps, {name}'s next was\n  once:  {before}\n  later: {now}"
