"""The `fake_api` fixture."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_publishrace.engine.services import Services
    from pytest_publishrace.http import FakeApi

_API = pytest.StashKey["FakeApi"]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        yield
    except Exception:
        if api := item.stash.get(_API, None):
            api.raise_on_misses()  # the likely cause
        raise
    if api := item.stash.get(_API, None):
        api.wait_for_webhooks()


@contextmanager
def open_api(item: pytest.Item, services: Services) -> Iterator[FakeApi]:
    """A fake API whose unanswered requests fail this test."""
    from pytest_publishrace.http import FakeApi

    with FakeApi(services) as api:
        item.stash[_API] = api
        try:
            yield api
        finally:
            del item.stash[_API]
        api.raise_on_misses()


@pytest.fixture
def fake_api(request: pytest.FixtureRequest, _publishrace_services: Services) -> Iterator[FakeApi]:
    """A respx router that is served at `.url`. In a race, each call is a step."""
    with open_api(request.node, _publishrace_services) as api:
        yield api
