"""Saves nested values, and puts them back in place, so that a name for an inner one stays good."""

from collections import deque
from collections.abc import Callable, MutableMapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from typing import Any
from uuid import UUID

import httpx

from pytest_publishrace.errors import PublishraceError

_FIXED = (str, bytes, Number, date, time, timedelta, UUID, Enum, httpx.Request, httpx.Response)


def save(state: object) -> Callable[[], None]:
    """Returns what brings it back, any number of times."""
    saved: list[tuple[Any, Callable[[Any], None], list[Any]]] = []
    seen, due = set[int](), [state]
    while due:
        value = due.pop()
        if value is None or isinstance(value, _FIXED) or callable(value) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, MutableMapping):
            saved.append((value, value.update, list(value.items())))
            due += value.values()
        elif isinstance(value, list | deque | bytearray | set):
            fill = value.update if isinstance(value, set) else value.extend
            saved.append((value, fill, list(value)))
            due += value
        elif isinstance(value, tuple | frozenset):
            due += value
        elif hasattr(value, "__dict__"):
            due.append(vars(value))
        else:
            raise PublishraceError(
                f"fake_api.state holds a {type(value).__name__}, which cannot be put back for each "
                "run. Keep numbers, text, lists, dicts, sets and plain objects in it."
            )

    def restore() -> None:
        for container, fill, members in saved:
            container.clear()
            # Given pairs, a Counter would count them.
            fill(dict(members) if isinstance(container, MutableMapping) else members)

    return restore
