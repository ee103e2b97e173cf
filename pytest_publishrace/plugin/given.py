"""Makes the fixtures safe under Hypothesis: each example starts from the test's first state."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import anyio.to_thread
import pytest
from hypothesis import HealthCheck, settings

from pytest_publishrace.engine.api import settle
from pytest_publishrace.engine.services import Services
from pytest_publishrace.plugin import fixtures
from pytest_publishrace.postgres.database import RaceDb

_SETTINGS = "_hypothesis_internal_use_settings"


@contextmanager
def fresh_examples(item: pytest.Function) -> Iterator[None]:
    if not (fixtures.uses(item, "race_db") or "_publishrace_services" in item.funcargs):
        yield
        return
    test = getattr(item.obj, "__func__", item.obj)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as cleanup:
        if hasattr(test, _SETTINGS):
            patch.setattr(test, _SETTINGS, _relaxed(item, getattr(test, _SETTINGS)))
        restore = _save(item.funcargs, cleanup)
        patch.setattr(test.hypothesis, "inner_test", _then(test.hypothesis.inner_test, restore))
        yield


def _relaxed(item: pytest.Function, chosen: settings) -> settings:
    changes: dict[str, Any] = {}
    others = [n for n in inspect.signature(item.function).parameters if not fixtures.uses(item, n)]
    if not any(fixtures.is_made_for_each_test(item, name) for name in others):
        checks = {*chosen.suppress_health_check, HealthCheck.function_scoped_fixture}
        changes["suppress_health_check"] = checks
    if chosen.deadline == settings.get_profile("default").deadline:
        changes["deadline"] = None  # how long a search takes says nothing about the application
    return settings(chosen, **changes)


def _save(values: dict[str, Any], cleanup: ExitStack) -> Callable[[], None]:
    db = next((value for value in values.values() if isinstance(value, RaceDb)), None)
    services = values.get("_publishrace_services") or Services()
    database = cleanup.enter_context(db.service()) if db else None
    restores = [cleanup.enter_context(s.saved()) for s in [database, *services] if s]

    def restore() -> None:
        if database:
            settle(database, services)
        for restore_one in restores:
            restore_one()

    return restore


def _then(example: Callable[..., Any], restore: Callable[[], None]) -> Callable[..., Any]:
    @wraps(example)
    def run(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return example(*args, **kwargs)
        finally:
            restore()

    @wraps(example)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return await example(*args, **kwargs)
        finally:
            # On a thread, because the application may need the loop to finish its work.
            await anyio.to_thread.run_sync(restore)

    return run_async if inspect.iscoroutinefunction(example) else run
