"""The fake orchestrator: what it records, and how it answers."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from threading import Condition
from typing import Any, Self

import httpx

from pytest_publishrace.engine.calls import Call, Calls, Dropped
from pytest_publishrace.engine.services import Services
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.http.messages import is_turned_away, key_of, unavailable
from pytest_publishrace.http.mount import Mount
from pytest_publishrace.http.server import Server
from pytest_publishrace.orchestrator.deploy import BUILD_FAILED, Deploy, Fate
from pytest_publishrace.orchestrator.routes import Reply, Request, Routes

OVERLAP = Fate("failed", "another release of this app is running")


@dataclass(frozen=True)
class Plan:
    """The fate of the next `times` builds of `app`. None stands for all."""

    fate: Fate
    app: str | None
    times: int | None

    def covers(self, app: str | None) -> bool:
        return self.app in (None, app) and self.times != 0


class Orchestrator:
    """Builds succeed at once, or in a race when their rivals have had their answer.

    `hold`, `finish`, `fail`, `drop` and `refuse` change that for `app` (default: all), and the
    latest call wins. With `times`, they apply to that many new builds and not to running ones.
    """

    def __init__(self, services: Services | None = None, routes: Routes | None = None) -> None:
        self.routes = routes or Routes()
        self._services = Services() if services is None else services
        self._calls = Calls("orchestrator", self)
        self._changed = Condition()
        self._deploys: list[Deploy] = []
        self._plans: list[Plan] = []
        self._before_race = 0
        self._misses: list[str] = []
        self._closed = False
        self._server = Server(self.answer)
        self.url = self._server.url
        self._services.append(self._calls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            for deploy in self._deploys:
                deploy.drop()
        self._server.close()
        self._services.remove(self._calls)

    @property
    def deploys(self) -> list[Deploy]:
        """Every deploy that was asked for, whatever came of it. In a race: in this run."""
        self.raise_on_misses()
        return self._deploys[self._before_race if self._calls.in_a_race else 0 :]

    def wait_for_deploy(self, number: int = 1, timeout: float = 10.0) -> Deploy:
        """Return the `number`th deploy, counted from 1, as soon as it is asked for."""
        with self._changed:
            if not self._changed.wait_for(lambda: len(self.deploys) >= number, timeout):
                raise AssertionError(
                    f"deploy {number} was not asked for within {timeout:g} s; "
                    f"the orchestrator has {len(self.deploys)}"
                )
            return self.deploys[number - 1]

    def hold(self, *, app: str | None = None, times: int | None = None) -> None:
        self._plan(Plan(Fate("running"), app, times))

    def finish(self, *, app: str | None = None, times: int | None = None) -> None:
        self._plan(Plan(Fate(), app, times))

    def fail(
        self, error: str = BUILD_FAILED, *, app: str | None = None, times: int | None = None
    ) -> None:
        self._plan(Plan(Fate("failed", error), app, times))

    def drop(self, *, app: str | None = None, times: int | None = None) -> None:
        self._plan(Plan(Fate("dropped"), app, times))

    def refuse(
        self, error: str = "no capacity", *, app: str | None = None, times: int | None = None
    ) -> None:
        """Turn new deploys away. Running builds go on."""
        self._plan(Plan(Fate("refused", error), app, times))

    def lose_reply(self, *, app: str | None = None, times: int | None = None) -> None:
        """New builds succeed, and their caller's connection is closed without a reply."""
        self._plan(Plan(Fate(loses_reply=True), app, times))

    def resume(self) -> None:
        """Let new builds succeed again. Held ones stay held."""
        with self._changed:
            self._plans = []

    def mount(self, base_url: str) -> AbstractContextManager[object]:
        """Inside the `with` block, httpx calls to `base_url` reach this fake, through respx."""
        return Mount(base_url, self.answer)

    def raise_on_misses(self) -> None:
        """A request that was not understood may have been a deploy, so no count can be trusted."""
        with self._changed:
            misses, self._misses = self._misses, []
        if misses:
            raise PublishraceError(
                f"the fake orchestrator did not understand {'; '.join(dict.fromkeys(misses))}. "
                "Map it with Routes(deploy=, app=, poll=), or give it a fixed reply with other=."
            )

    def save(self) -> Any:
        with self._changed:
            self._before_race = len(self._deploys)
            return [(deploy, replace(deploy)) for deploy in self._deploys], list(self._plans)

    def restore(self, saved: Any) -> None:
        deploys, plans = saved
        with self._changed:
            for deploy in self._deploys[len(deploys) :]:
                deploy.drop()
            del self._deploys[len(deploys) :]
            for deploy, was in deploys:
                deploy.state, deploy.error, deploy.ended_at = was.state, was.error, was.ended_at
                deploy.polls, deploy._poll_trouble = was.polls, was._poll_trouble
            self._plans = list(plans)

    def answer(
        self, request: httpx.Request, peer_port: int | None, timeout: float | None
    ) -> httpx.Response:
        """Serve one call on this thread. Raises `Dropped`, or `TimeoutError` after `timeout`."""
        key = key_of(request, self.routes.idempotency_key)
        reply = self._reply(Request.of(request), key, peer_port, timeout)
        return reply.as_response() if reply else unavailable()

    def _reply(
        self, request: Request, key: Hashable, peer_port: int | None, timeout: float | None
    ) -> Reply | None:
        """None stands for a 503."""
        routes = self.routes
        for route, reply in routes.other.items():
            if request.match(route) is not None:
                return reply.filled(url=self.url)
        if routes.poll and (in_path := request.match(routes.poll)) is not None:
            return self._poll(in_path["id"], peer_port, timeout)
        if (in_path := routes.match_deploy(request)) is None:
            return self._miss(request, "no route matches")
        app = routes.app_of(request, in_path)
        if app is None and routes.app:
            return self._miss(request, f"it has no {routes.app}")

        with self._calls.step("deploy", app or request.path, peer_port) as call:
            if is_turned_away(call):
                return None
            with self._changed:
                earlier = self._started_with(key)
                deploy = earlier or self._start(app, request, key)
            call.has_effect = not earlier
            if not routes.poll:
                self._build(deploy, call)
                deploy._wait_while(("running", "stalled"), timeout)
            elif not self._calls.in_a_race or deploy._fate.state == "dropped":
                deploy._meet_fate()
            call.outcome = deploy.error or deploy.state
            call.awaits_follow_up = lambda: deploy._awaits_a_poll
        if deploy._fate.loses_reply and not earlier:
            raise Dropped
        if routes.poll and deploy.state not in ("refused", "dropped"):
            return self._fill(routes.created, deploy)
        return self._report(deploy)

    def _poll(self, build: str, peer_port: int | None, timeout: float | None) -> Reply | None:
        deploy = next((deploy for deploy in self._deploys[::-1] if deploy.id == build), None)
        if deploy is None:
            return Reply(404, {"error": f"there is no build {build}"})
        deploy._wait_while(("stalled",), timeout)
        with self._calls.step("poll", f"build {build}", peer_port) as call:
            trouble = "error" if is_turned_away(call) else deploy._count_poll()
            deploy._poll_failed = bool(trouble)
            if trouble == "drop":
                raise Dropped
            if trouble:
                return None
            self._build(deploy, call)
            call.outcome = deploy.error or deploy.state
        return self._report(deploy)

    def _started_with(self, key: Hashable) -> Deploy | None:
        """One that was refused or dropped may be asked for again."""
        same = (deploy for deploy in self._deploys if key and deploy._key == key)
        return next((one for one in same if one.state not in ("refused", "dropped")), None)

    def _start(self, app: str | None, request: Request, key: Hashable) -> Deploy:
        with self._changed:
            if self._closed:
                raise Dropped
            deploy = Deploy(
                str(len(self._deploys) + 1), app, request, self._take_fate(app), self._changed
            )
            deploy._key = key
            if deploy._fate.state == "refused":
                deploy._meet_fate()
            elif any(other.running and deploy._fights_with(other) for other in self._deploys):
                deploy._end(OVERLAP)
            self._deploys.append(deploy)
            self._changed.notify_all()
            return deploy

    def _build(self, deploy: Deploy, call: Call) -> None:
        try:
            if deploy.running and deploy._fate.state != "running":
                call.outlast_rivals(deploy.app or deploy.request.path)
        finally:
            deploy._meet_fate()  # also when the caller has died

    def _plan(self, plan: Plan) -> None:
        if plan.times is not None and plan.times < 1:
            raise PublishraceError(f"times must be 1 or more, not {plan.times}")
        with self._changed:
            if plan.times is None:
                self._plans = [old for old in self._plans if not plan.covers(old.app)]
                for deploy in self._deploys:
                    if deploy.running and plan.covers(deploy.app) and plan.fate.state != "refused":
                        deploy._end(plan.fate)
            self._plans.insert(0, plan)

    def _take_fate(self, app: str | None) -> Fate:
        for at, plan in enumerate(self._plans):
            if plan.covers(app):
                self._plans[at] = replace(plan, times=plan.times and plan.times - 1)
                return plan.fate
        return Fate()

    def _report(self, deploy: Deploy) -> Reply:
        if deploy.state == "dropped":
            raise Dropped
        routes = self.routes
        ended = {"succeeded": routes.succeeded, "failed": routes.failure, "refused": routes.refused}
        return self._fill(ended.get(deploy.state, routes.running), deploy)

    def _fill(self, reply: Reply, deploy: Deploy) -> Reply:
        return reply.filled(
            id=deploy.id, app=deploy.app or "", error=deploy.error or "", url=self.url
        )

    def _miss(self, request: Request, why: str) -> Reply:
        miss = f"{request.method} {request.path!r} ({why})"
        with self._changed:
            self._misses.append(miss)
            self._changed.notify_all()
        return Reply(404, {"error": f"the fake orchestrator did not understand {miss}"})
