"""Tells our fixtures from a project's own of the same name.

pytest has no public way to ask which definition a test gets, or to change that. All that we use of
its private parts for this stands here.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import pytest

_PACKAGE = "pytest_publishrace."


def give_way(pluginmanager: pytest.PytestPluginManager) -> None:
    """The last definition wins, so those of plugins that came before us are registered again."""
    modules = [p for _, p in pluginmanager.list_name_plugin() if isinstance(p, ModuleType)]
    ours = [module for module in modules if module.__name__.startswith(_PACKAGE)]
    names = {
        name
        for module in ours
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and hasattr(value, "__wrapped__")
    }
    again = ModuleType("publishrace-earlier-fixtures")
    for module in modules:
        if module not in ours:
            vars(again).update({name: vars(module)[name] for name in names & vars(module).keys()})
    pluginmanager.register(again)


def uses(item: pytest.Item, name: str) -> bool:
    """Whether the test gets our fixture, itself or through overrides that ask for it."""
    for definition in reversed(_definitions(item, name)):
        if _is_ours(definition):
            return True
        if name not in definition.argnames:
            break
    return False


def is_made_for_each_test(item: pytest.Item, name: str) -> bool:
    return any(definition.scope == "function" for definition in _definitions(item, name)[-1:])


def stand_in(item: pytest.Function, ours: str, names: Sequence[str]) -> None:
    """For this test alone, the fixture `ours` answers to these names."""
    definitions = item.session._fixturemanager.getfixturedefs(ours, item)
    request: Any = item._request
    request._arg2fixturedefs.update(dict.fromkeys(names, definitions))


def _definitions(item: pytest.Item, name: str) -> Sequence[pytest.FixtureDef[Any]]:
    if not isinstance(item, pytest.Function):
        return ()
    return item._fixtureinfo.name2fixturedefs.get(name, ())


def _is_ours(definition: pytest.FixtureDef[Any]) -> bool:
    return definition.func.__module__.startswith(_PACKAGE)
