"""A stand-in for Postgres that is small enough to try every order: three rows and their locks.

A program is one script for each lane, and a script is a tuple of (operation, row).
"""

from copy import copy

from pytest_publishrace.engine.footprint import EVERYTHING, NOTHING, Footprint
from pytest_publishrace.engine.search.model import Effect, Status

ROWS = 3
OPERATIONS = [
    "read",
    "write",
    "copy",
    "follow",
    "quit_if",
    "lock",
    "try_lock",
    "commit",
    "think",
    "build",
    "opaque",
]
FAULTS = ("crash", "freeze", "lost_commit")
_START, _RESUME, _COMMIT = ("start", 0), ("resume", 0), ("commit", 0)
_SIGNATURES = {name: index for index, name in enumerate(["start", "resume", *OPERATIONS])}


def twins_of(program):
    return [program.index(script) for script in program]


class World:
    def __init__(self, program, bits=None):
        """`bits` names each row, each row's lock and the builder, as a server met them."""
        self.program, self._bits = program, bits or [4 << n for n in range(2 * ROWS + 1)]
        self.statuses = [Status.NEW for _ in program]
        self.todo = [(_START, *script) for script in program]
        self.answers = [() for _ in program]
        self.steps = [() for _ in program]
        """Each step's fault and footprint, and how many of each lane's it conflicts with."""
        self.rows = [0] * ROWS
        self.queues = [()] * ROWS
        """The first in each holds the lock."""

    def fork(self):
        other = copy(self)
        for name in "statuses", "todo", "answers", "steps", "rows", "queues":
            setattr(other, name, list(getattr(self, name)))
        return other

    def faults_at(self, lane):
        step = self.todo[lane][0]
        if step in (_START, _RESUME):
            return ()
        return FAULTS if step[0] in ("write", "commit") else FAULTS[:2]

    def take(self, lane, fault=""):
        (name, row), faults = self.todo[lane][0], self.faults_at(lane)
        self._woken, answered, footprint = [], len(self.answers[lane]), NOTHING
        self.statuses[lane] = Status.READY
        if fault == "freeze":
            self.statuses[lane] = Status.LATE
            self.rows[0] += 1
        elif fault != "crash":
            self.todo[lane] = self.todo[lane][1:]
            footprint = self._perform(lane, name, row)
        if fault in ("crash", "lost_commit"):
            self._commit(lane)
            self.todo[lane] = ()
        if not self.todo[lane] and any(lane in queue for queue in self.queues):
            self.todo[lane] = (_COMMIT,)
        if not self.todo[lane]:
            self.statuses[lane] = Status.DONE
        self._log(lane, fault, EVERYTHING if fault else footprint)
        signature, answer = _SIGNATURES[name] * ROWS + row, self.answers[lane][answered:]
        others = tuple(sorted(self._woken))
        return Effect(signature, self.statuses[lane], footprint, others, answer, faults=faults)

    def _log(self, lane, fault, footprint):
        after = [sum(footprint.conflicts(step[1]) for step in steps) for steps in self.steps]
        self.steps[lane] += ((fault, footprint, tuple(after)),)

    def _perform(self, lane, name, row):
        seen = sum(self.answers[lane])
        match name:
            case "read":
                return self._read(lane, row)
            case "write":
                return self._write(row, 2 * seen + self.program.index(self.program[lane]) + 1)
            case "copy":
                return self._read(lane, row).union(self._write(row - 1, self.rows[row] + 1))
            case "follow":
                return self._write((row + seen) % ROWS, seen + 1)
            case "quit_if":
                self.todo[lane] = () if self.rows[row] else self.todo[lane]
                return self._read(lane, row)
            case "try_lock" if self.queues[row] and lane not in self.queues[row]:
                self.todo[lane] = ()
                return Footprint(self._bits[ROWS + row], 0)
            case "lock" | "try_lock":
                return self._lock(lane, row)
            case "commit":
                return self._commit(lane)
            case "build":
                self.statuses[lane] = Status.LATE
                self.todo[lane] = (_RESUME, *self.todo[lane])
                return Footprint(0, self._bits[-1])
            case "opaque":
                self._write(row, sum(self.rows) + 1)
                return EVERYTHING
        return NOTHING

    def _read(self, lane, row):
        self.answers[lane] += (self.rows[row],)
        return Footprint(self._bits[row], 0)

    def _write(self, row, value):
        self.rows[row] = value
        return Footprint(0, self._bits[row % ROWS])

    def _lock(self, lane, row):
        footprint = Footprint(0, self._bits[ROWS + row])
        if lane not in self.queues[row]:
            self.queues[row] += (lane,)
        if self.queues[row][0] == lane:
            return footprint.union(self._read(lane, row))
        self.statuses[lane] = Status.BLOCKED
        self.todo[lane] = (_RESUME, *self.todo[lane])
        return footprint

    def _commit(self, lane):
        footprint = NOTHING
        for row, queue in enumerate(self.queues):
            if queue[:1] == (lane,):
                self.queues[row] = queue[1:]
                footprint = footprint.union(Footprint(0, self._bits[ROWS + row]))
                for heir in queue[1:2]:
                    theirs, self.statuses[heir] = self._lock(heir, row), Status.READY
                    self._woken.append((heir, Status.READY, theirs))
                    footprint = footprint.union(theirs)
        return footprint
