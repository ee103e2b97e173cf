"""What to do when a run does not go as the runs before it did. No I/O.

A run that departs never counts as its planned order. It is tried again if chance may be the cause.
Otherwise the cause is learned and the search begins again, or the race is inconclusive.
"""

from collections import Counter

from pytest_publishrace.engine.activity import HORIZON
from pytest_publishrace.engine.runs import Attempt
from pytest_publishrace.engine.search.guide import Departure
from pytest_publishrace.engine.search.model import Status
from pytest_publishrace.engine.service import Operation
from pytest_publishrace.engine.setting import Setting
from pytest_publishrace.engine.table import printable
from pytest_publishrace.engine.verdict import Assumption, Note
from pytest_publishrace.errors import Inconclusive

LEAD = "The application would not follow the planned orders."
ADVICE = (
    "Each run must depend on the order alone. Put in-memory state back with `reset=`, and seed "
    "or remove what is random. race.burst needs no repeatable order."
)
FIRST_PROBE = 0.02


class Departures:
    def __init__(self, setting: Setting) -> None:
        self._setting, self._habits = setting, setting.habits
        self._examples: dict[int, Operation] = {}
        self._matters: set[int] = set()
        self._strikes = 0
        self._surplus = Counter[int]()
        self.any = False

    def observe(self, attempt: Attempt) -> None:
        for step in attempt.run.steps:
            if len(self._examples) < 10_000:
                self._examples.setdefault(step.operation.signature, step.operation)
            if not step.operation.only_asks:
                self._matters.add(step.operation.signature)

    def text_of(self, attempt: Attempt) -> str:
        departure = attempt.guide.departure
        return self._text(departure.actual.signature) if departure else "a wait"

    def is_chance(self, attempt: Attempt, tries: int) -> bool:
        departure = attempt.guide.departure
        if not departure or self._chatter(departure) or self._unexplained(departure):
            return False
        if attempt.guide.answers_differ and self._habits.unpruned_because and self._strikes:
            self._habits.remark(Note.CHANCE, self.text_of(attempt))
            self._setting.chance = True
        may_be_background = not tries and bool(self._setting.background.signatures)
        return self._setting.chance or attempt.left_to_chance or may_be_background

    def learn_from(self, attempt: Attempt) -> None:
        setting, habits, departure = self._setting, self._habits, attempt.guide.departure
        self.any = True
        if departure and self._explain(attempt, departure):
            return
        self._strikes += 1
        if self._strikes == 1:
            return  # the first run warmed the application up
        if habits.stop_pruning("the actors share something outside the database"):
            return
        effects = departure[2:] if departure else ()
        silent = any(e.status in (Status.STALLED, Status.DONE) or e.others for e in effects)
        probe = setting.patience.probe
        if (silent or not departure) and probe < HORIZON and setting.patience.has_met_timers:
            setting.patience.came_late(max(2 * probe, FIRST_PROBE))
            return
        raise Inconclusive(f"{self._describe(attempt)}\n{ADVICE}")

    def _explain(self, attempt: Attempt, departure: Departure) -> bool:
        setting, habits = self._setting, self._habits
        if chatter := self._chatter(departure):
            habits.housekeeping |= chatter
        elif surplus := self._unexplained(departure):
            # Work that comes in some runs only: first look for its timer, then leave it unordered.
            self._surplus.update(surplus)
            if max(self._surplus[signature] for signature in surplus) == 1:
                setting.patience.came_late(FIRST_PROBE)
                return True
            for signature in surplus:
                setting.background.take_on_trust(signature)
        elif self._strikes and (loop := self._loop_at(attempt, departure)):
            setting.polls.known.add(loop)
            setting.polls.certain.add(loop)
            habits.remark(Assumption.POLL, self._text(loop))
        else:
            return False
        self._strikes = 0
        habits.reconsider()
        return True

    def _chatter(self, departure: Departure) -> set[int]:
        """Such as what a driver asks on each new connection."""
        signatures = {departure.expected.signature, departure.actual.signature}
        chatter = (signatures & self._examples.keys()) - self._matters
        return chatter if len(signatures) == 2 and len(chatter) == 1 else set()

    def _unexplained(self, departure: Departure) -> set[int]:
        """What arrived in one of the two runs only, though no actor was owed it."""
        expected, actual = departure.expected, departure.actual
        if expected.signature != actual.signature or expected.answer != actual.answer:
            return set()
        fewer, more = sorted((Counter(e.arrivals) for e in (expected, actual)), key=Counter.total)
        return set(more - fewer) - self._setting.background.signatures if fewer < more else set()

    def _loop_at(self, attempt: Attempt, departure: Departure) -> int | None:
        """A loop that runs until a deadline takes more turns in one run than in another."""
        guide = attempt.guide
        mine = zip(guide.choices[: departure.step + 1], guide.effects, strict=False)
        counts = Counter(e.signature for choice, e in mine if choice.lane == departure.lane)
        signatures = {departure.expected.signature, departure.actual.signature}
        loops = (s for s in signatures - self._setting.polls.known if counts[s] > 3)
        return next((s for s in loops if not self._examples[s].wrote), None)

    def _text(self, signature: int) -> str:
        example = self._examples.get(signature)
        return printable(example.text or "a commit")[:120] if example and signature else "its start"

    def _describe(self, attempt: Attempt) -> str:
        departure = attempt.guide.departure
        if not departure:
            return LEAD
        name = self._setting.names[departure.lane % (len(attempt.run.names) + len(attempt.ticks))]
        before, now = (
            f"{self._text(effect.signature)} (and then was {effect.status.name.lower()})"
            for effect in (departure.expected, departure.actual)
        )
        return f"{LEAD} After the same steps, {name}'s next was\n  once:  {before}\n  later: {now}"
