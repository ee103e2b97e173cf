"""Finds the application's own line behind a statement."""

import os
import re
import sysconfig
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_PLUMBING = re.compile(
    r"(psyco|asyncpg|pg8000|aiopg|sqlalchemy|sqlmodel|django/|peewee|playhouse|tortoise|pony|"
    r"databases|greenlet|gevent|asgiref|anyio|starlette|fastapi|flask/|werkzeug|httpx|httpcore|"
    r"redis/|valkey/|django_redis|rq/|celery/|kombu/|"
    r"respx|requests/|urllib3|aiohttp|tenacity|backoff|opentelemetry|sentry_sdk|wrapt)"
)
_STANDARD = (sysconfig.get_path("stdlib"), "<")
_HANDED_THE_SQL = {"sql", "query", "statement", "stmt"}


def where_in(frames: Iterable[FrameType]) -> str:
    """`frames` go from the innermost outwards."""
    helper = ""
    for frame in frames:
        name, is_helper = _application_file(frame.f_code)
        if name and not is_helper:
            return f"{name}:{frame.f_lineno}"
        helper = helper or (name and f"{name}:{frame.f_lineno}")
    return helper


@lru_cache(maxsize=2048)
def _application_file(code: CodeType) -> tuple[str, bool]:
    path = code.co_filename
    if path.startswith(_PACKAGE):
        is_plumbing = not path.startswith(os.path.join(_PACKAGE, "reference"))
    elif installed := path.partition("-packages/")[2]:
        is_plumbing = bool(_PLUMBING.match(installed))
    else:
        is_plumbing = path.startswith(_STANDARD)
    is_helper = not _HANDED_THE_SQL.isdisjoint(code.co_varnames[: code.co_argcount])
    return "" if is_plumbing else "/".join(path.split(os.sep)[-2:]), is_helper
