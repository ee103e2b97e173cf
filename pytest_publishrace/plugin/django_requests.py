"""Keeps overlapping requests apart in Django's test tools, as a real server does."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import pytest

_handler: ContextVar[object] = ContextVar("handler", default=None)
"""The test client's handler that this thread or task called last."""


def separate_requests(patch: pytest.MonkeyPatch) -> None:
    from django.test.client import AsyncClientHandler, ClientHandler, ClientMixin

    from pytest_publishrace.engine.loops import Loop

    store_exc_info = ClientMixin.store_exc_info

    def store_own(client: Any, **signal: Any) -> None:
        # A client listens to a global signal, and would raise what another actor's view raised.
        if _handler.get() is client.handler:
            store_exc_info(client, **signal)

    patch.setattr(ClientMixin, "store_exc_info", store_own)
    for kind in ClientHandler, AsyncClientHandler:
        patch.setattr(kind, "__call__", _noting_handler(kind.__call__))
    patch.setattr(Loop, "around", staticmethod(_own_thread))


def _noting_handler(call: Callable[..., Any]) -> Callable[..., Any]:
    def noting(handler: object, request: object) -> Any:
        _handler.set(handler)
        return call(handler, request)

    return noting


@asynccontextmanager
async def _own_thread() -> AsyncIterator[None]:
    """Otherwise all coroutines' sync code shares one thread and one connection, and cannot race."""
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.db import connections

    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync_to_async(connections.close_all)()
