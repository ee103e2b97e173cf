"""Writes down one ordered run's timeline."""

from pytest_publishrace.race.origin import where_in
from pytest_publishrace.race.runtime.traffic import Traffic
from pytest_publishrace.race.scheduler.faults import DESCRIPTIONS
from pytest_publishrace.race.scheduler.lanes import Lane
from pytest_publishrace.race.timeline import Fault, Run, Step, StepKind


class Recorder:
    def __init__(self, traffic: Traffic, lanes: list[Lane]) -> None:
        self._traffic, self._lanes = traffic, lanes
        self.run = Run([actor.name for actor in traffic.actors])
        self.forced = False
        """A forced switch has come since the last step. An actor's start is not shown."""

    def add(self, lane: Lane, kind: StepKind) -> Step:
        where = where_in(lane.actor.frames()) if lane.owes_an_answer and kind != "resume" else ""
        step = lane.last_step = Step(lane.actor.name, kind, where=where, forced=self.forced)
        self.forced = False
        self.run.steps.append(step)
        return step

    def take_back(self) -> None:
        self.forced = self.run.steps.pop().forced

    def strike(self, lane: Lane, fault: str) -> None:
        self.run.fault = Fault(fault, lane.index % len(self.run.names))
        self.add(lane, "fault").note = DESCRIPTIONS[fault]

    def holders_of(self, lane: Lane) -> str:
        names = set()
        for link, use in self._traffic.uses.items():
            if link.pid in lane.blockers and use.owner is not None and not use.unscheduled:
                name = self._lanes[use.owner].actor.name
                names.add(name if link.in_transaction else f"a connection that {name} used")
        return " and ".join(sorted(names)) or "a connection outside the race"
