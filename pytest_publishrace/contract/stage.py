"""A started target, with its database and its fake services."""

import itertools
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

from pytest_publishrace.app.variables import LONG_BUILD
from pytest_publishrace.contract.login import Logins
from pytest_publishrace.contract.target import Extras, Settings, Target
from pytest_publishrace.engine.services import Services
from pytest_publishrace.mail import MailServer
from pytest_publishrace.orchestrator import Orchestrator
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.servers.server import Server
from pytest_publishrace.redis.handle import RaceRedis
from pytest_publishrace.redis.servers import Servers


@dataclass(frozen=True, order=True)
class Pace:
    """The settings that cost a restart. Checks are run in this order, so there are three starts."""

    order: int
    heartbeat_interval: float | None = None
    """None: so long that no check meets a heartbeat, which makes every running build silent."""
    orchestrator_timeout: float = LONG_BUILD


QUIET = Pace(0)
BEATING = Pace(1, heartbeat_interval=0.05)
HASTY = Pace(2, orchestrator_timeout=0.3)


class Stage:
    """Nothing is wiped between checks. No id is reused, so a late write hits no other check."""

    def __init__(self, target: Target, server: Server, redis: Servers | None = None) -> None:
        self.target = target
        self.extras = Extras.of(target)
        self._server, self._redis = server, redis
        self._running = ExitStack()
        self._pace: Pace | None = None
        self._failed_starts: dict[Pace, Exception] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._pace = None
        self._running.close()

    def is_at(self, pace: Pace) -> bool:
        return pace == self._pace

    def run_at(self, pace: Pace) -> None:
        if pace in self._failed_starts:  # do not wait for a broken service once for each check
            raise self._failed_starts[pace]
        if self.is_at(pace):
            return
        self.stop()
        try:
            self._start(pace)
        except Exception as error:
            self._failed_starts[pace] = error
            self.stop()
            raise
        self._pace = pace

    def _start(self, pace: Pace) -> None:
        enter = self._running.enter_context
        self.numbers = itertools.count(1)
        self.services = Services()
        self.db = enter(RaceDb(enter(self._server.database())))
        self.mail = enter(MailServer(self.services))
        self.orchestrator = enter(Orchestrator(self.services, self.extras.routes))
        redis = None
        if self.extras.uses_redis:
            redis = enter(RaceRedis(self._redis or enter(closing(Servers())), self.services))
        self.settings = Settings(
            database_url=self.db.dsn,
            orchestrator_url=self.orchestrator.url,
            heartbeat_interval=pace.heartbeat_interval or self.extras.stale_after / 3,
            stale_after=self.extras.stale_after,
            orchestrator_timeout=pace.orchestrator_timeout,
            smtp_host=self.mail.host,
            smtp_port=self.mail.port,
            redis_url=redis.url if redis else "",
        )
        self._running.callback(self.target.stop)
        self.target.start(self.settings)
        self.age_keys = redis.ageing() if redis else None
        self.logins = Logins(self.db.connect())
