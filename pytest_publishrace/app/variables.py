"""What an application is started with, and the placeholders that tell it so."""

import math
import sys
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

STALE_AFTER, PATIENCE = 300.0, 10.0
LONG_BUILD = 600.0
"""An orchestrator timeout that no test reaches."""


@dataclass(frozen=True)
class Settings:
    """What the application is started with. Times are in seconds."""

    database_url: str = field(repr=False)
    """An empty database."""
    orchestrator_url: str
    heartbeat_interval: float
    stale_after: float
    """Silence for this long counts as the owner's death."""
    orchestrator_timeout: float
    """How long to wait for a build before giving it up."""
    smtp_host: str
    smtp_port: int
    redis_url: str = field(default="", repr=False)
    """An empty Redis, for an application that asks for one."""


def durations(name: str, seconds: float) -> dict[str, float]:
    # Whole numbers have no ".0", which an integer parser would refuse.
    return {
        f"{name}_s": int(seconds) if seconds % 1 == 0 else seconds,
        f"{name}_ms": round(seconds * 1000),
        f"{name}_whole_s": math.ceil(seconds),
    }


def service_values(settings: Settings, port: int) -> dict[str, Any]:
    database, orchestrator = urlsplit(settings.database_url), urlsplit(settings.orchestrator_url)
    redis = urlsplit(settings.redis_url)
    return {
        "port": port,
        "instance": 1,
        "python": sys.executable,
        "database_url": settings.database_url,
        "db_host": database.hostname,
        "db_port": database.port,
        "db_user": unquote(database.username or ""),
        "db_password": unquote(database.password or ""),
        "db_name": unquote(database.path[1:]),
        "orchestrator_url": settings.orchestrator_url,
        "orchestrator_host": orchestrator.hostname,
        "orchestrator_port": orchestrator.port,
        "redis_url": settings.redis_url,
        "redis_host": redis.hostname,
        "redis_port": redis.port,
        "redis_password": redis.password,
        "smtp_host": settings.smtp_host,
        "smtp_port": settings.smtp_port,
        **durations("heartbeat", settings.heartbeat_interval),
        **durations("stale_after", settings.stale_after),
        **durations("orchestrator_timeout", settings.orchestrator_timeout),
    }


SERVICE_NAMES = frozenset(service_values(Settings("", "", 0, 0, 0, "", 0), 0))
