"""A state machine that plays each event on the target and on a small model of it."""

from dataclasses import dataclass, field
from typing import Any

from hypothesis.stateful import (
    RuleBasedStateMachine,
    rule,
)
from hypothesis.strategies import booleans, just, one_of, sampled_from, tuples

from pytest_publishrace.contract.target import ACCEPTED, IN_PROGRESS, SLUG_TAKEN
from pytest_publishrace.contract.trial import App, Build, Trial, told
from pytest_publishrace.contract.waiting import expect

Event = tuple[Any, ...]
"""The name of a method of Story, and its arguments."""
EVENTS = one_of(
    tuples(just("publish"), sampled_from("ABC"), sampled_from(["succeeds", "fails"]), booleans()),
    tuples(just("publish"), sampled_from("ABC"), just("goes on"), booleans()),
    tuples(just("crash"), booleans()),
    tuples(just("end_a_build"), booleans(), sampled_from(["succeeds", "fails"])),
    tuples(just("pass_time"), sampled_from([2, 0.35])),
    tuples(just("fight_for_a_slug")),
    tuples(just("wake_a_replaced_owner")),
)


@dataclass
class Project:
    """The model."""

    name: str
    app: App
    rival: "Project | None" = field(default=None, repr=False)
    claimed: bool = False
    live: bool = False
    failed: bool = False
    build: Build | None = None
    dead: bool = False
    silence: float = 0
    """As a part of the threshold."""

    @property
    def running(self) -> bool:
        return self.build is not None and not self.dead

    def answers(self) -> set[str]:
        """What a publish may be told. Where the rules leave a choice, all designs are allowed."""
        if self.rival and (self.rival.live or self.rival.running):
            return {SLUG_TAKEN}
        if self.rival and self.rival.claimed:
            return set()  # whether a project that never went live keeps its slug is left open
        if self.running:
            return {IN_PROGRESS}
        if self.build and self.silence < 1:
            return {IN_PROGRESS, ACCEPTED}  # a claim that is a lock ends with its owner
        return {ACCEPTED}


class Story(RuleBasedStateMachine):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.trial = trial
        self.events: list[Event] = []
        self.lines: list[str] = []
        self.failure = ""
        a, b = Project("A", trial.new_app()), Project("B", trial.new_app())
        a.rival = c = Project("C", trial.new_app(a.app.slug), rival=a)
        self.projects = {"A": a, "B": b, "C": c}
        self.replaced: list[tuple[str, Build]] = []

    def teardown(self) -> None:
        self.trial.clear()

    def running(self) -> list[Project]:
        return [project for project in self.projects.values() if project.running]

    @rule(event=EVENTS)
    def play(self, event: Event) -> None:
        """An event that is impossible just now does nothing, so any can be left out of a story."""
        told_so_far = len(self.lines)
        self.events.append(event)
        try:
            getattr(self, event[0])(*event[1:])
            if len(self.lines) > told_so_far:
                self.compare_statuses()
            else:
                self.events.pop()
        except AssertionError as failure:
            self.failure = str(failure)
            raise

    def publish(self, name: str, ending: str, burst: bool) -> None:
        project = self.projects[name]
        if allowed := project.answers():
            count = self.trial.sizes.publishers if burst else 1
            self.lines.append(f"{name} is published" + (f" {count} times at once" * burst))
            loss = SLUG_TAKEN if SLUG_TAKEN in allowed else IN_PROGRESS
            self.contend([project] * count, allowed, loss, ending)

    def fight_for_a_slug(self) -> None:
        a, c = self.projects["A"], self.projects["C"]
        if a.claimed or c.claimed:
            return
        self.lines.append("A and C are published at once; call the winner A")
        self.contend([a, c], {ACCEPTED}, SLUG_TAKEN, "goes on")
        if c.claimed:  # so that the story goes on alike whoever won
            a.name, c.name = "C", "A"
            self.projects.update(A=c, C=a)

    def end_a_build(self, last: bool, ending: str) -> None:
        if running := self.running():
            self.end(running[-last], ending)

    def crash(self, for_long: bool) -> None:
        dying = self.running()
        # Each hung owner may keep one of the application's threads or connections, so allow few.
        if not dying or len(self.replaced) >= 2:
            return
        self.lines.append(f"the owner of {' and '.join(p.name for p in dying)} goes silent")
        self.trial.silence(*(project.build for project in dying if project.build))
        for project in dying:
            project.dead = True
        if for_long:
            self.pass_time(2)

    def pass_time(self, part: float) -> None:
        # No heartbeat comes at this pace, so an owner is alive only for as long as it need not.
        if all(project.silence + part < 0.8 for project in self.running()):
            self.lines.append(f"{self.trial.threshold(part)} passes")
            self.trial.advance(self.trial.threshold(part))
            for project in self.projects.values():
                project.silence += part

    def wake_a_replaced_owner(self) -> None:
        if not self.replaced or 16 in self.trial.extras.skip:
            return
        name, build = self.replaced.pop()
        self.lines.append(f"the replaced owner of {name} wakes, and its build has failed")
        self.trial.wake(build, "the old build failed")

    def compare_statuses(self) -> None:
        for project in self.projects.values():
            status = self.trial.status(project.app)
            seen = {"live": status.live, "building": status.building, "error": bool(status.error)}
            due = {"live": project.live, "building": project.running, "error": project.failed}
            # A clean-up may have come to a dead build, and a refusal may be kept as an error.
            loose = project.dead or (project.rival and project.rival.claimed)
            for part in ["live"] if loose else due:
                expect(
                    seen[part] == due[part],
                    f"{project.name} is: {status}. `{part}` should be {str(due[part]).lower()}.",
                )

    def contend(self, callers: list[Project], allowed: set[str], loss: str, ending: str) -> None:
        trial = self.trial
        before = len(trial.orchestrator.deploys)

        def refused() -> list[Any]:
            return [call for call in calls if call.done() and call.result().outcome != ACCEPTED]

        def decided() -> bool:
            return len(refused()) + len(trial.orchestrator.deploys) - before >= len(calls)

        with trial.holding():
            calls = [trial.send(project.app, n) for n, project in enumerate(callers)]
            expect(trial.eventually(decided), "A publish neither answered nor deployed.")
        deploys, losers = trial.orchestrator.deploys[before:], refused()
        answers = [call.result() for call in losers]
        expect(
            len(deploys) <= 1
            and (ACCEPTED if deploys else loss) in allowed
            and all(answer.outcome == loss for answer in answers),
            f"There should be {'one deploy' if ACCEPTED in allowed else 'no deploy'}, and {loss} "
            f"for each loser. There were {len(deploys)}. {told(answers) if answers else ''}",
        )
        for project, call in zip(callers, calls, strict=True):
            if call not in losers:
                if project.build:
                    self.replaced.append((project.name, project.build))
                project.build = Build(project.app, deploys[0], call)
                project.claimed, project.failed = True, False
                project.dead, project.silence = False, 0
                if ending != "goes on":
                    self.end(project, ending)

    def end(self, project: Project, ending: str) -> None:
        assert project.build
        self.lines.append(f"{project.name}'s build {ending}")
        self.trial.end(project.build, "the build broke" if ending == "fails" else None)
        project.build, project.failed = None, ending == "fails"
        project.live |= not project.failed
