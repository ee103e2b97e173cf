"""Refuses a test under gevent's or eventlet's monkey patch, before it can crash or hang."""

import sys
from collections.abc import Generator

import pytest

from pytest_publishrace.errors import PublishraceError

# The module that patches, and its function that says what it has patched.
_PATCHERS = {"gevent.monkey": "is_module_patched", "eventlet.patcher": "is_monkey_patched"}
_NEEDED = ("thread", "threading", "socket", "select")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    _refuse(item)
    yield
    _refuse(item)  # a fixture may have imported the application


def _refuse(item: pytest.Item) -> None:
    __tracebackhide__ = True
    for module, question in _PATCHERS.items():
        if (
            module in sys.modules
            and any(map(getattr(sys.modules[module], question), _NEEDED))
            and any(name.startswith("_publishrace_") for name in getattr(item, "fixturenames", ()))
        ):
            raise PublishraceError(
                f"{module.partition('.')[0]} has monkey-patched this process, and publishrace "
                "needs real threads and sockets. Run these tests without the patch: apply it only "
                "where your server starts, and switch off a plugin that applies it, as with "
                "`-p no:locust`. A service in a process of its own may be patched."
            )
