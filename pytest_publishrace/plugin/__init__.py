"""The pytest plugin. Nothing it loads imports a heavy library until a fixture is used."""

import sys
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import pytest

from pytest_publishrace.plugin import fixtures

LOADED = time.time()
"""This is before pytest or pytest-django imports the project."""
_PARTS = (
    "postgres",
    "race",
    "redis",
    "summary",
    "mail",
    "http",
    "contract",
    "service",
    "green_threads",
    "django_driver",
)
DJANGO_SWITCH = "pytest_publishrace.hooks.django"
"""The name that users give to `-p no:` in order to connect Django themselves."""


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # Not pytest_plugins: for each name there, pytest 9 reads every installed package's metadata.
    for part in _PARTS:
        pluginmanager.import_plugin(f"{__name__}.{part}")
    fixtures.give_way(pluginmanager)


def pytest_configure(config: pytest.Config) -> None:
    finder = _Unrewritten()
    sys.meta_path.insert(0, finder)
    config.add_cleanup(lambda: sys.meta_path.remove(finder))
    has_pytest_django = config.getoption("nomigrations", None) is not None
    if has_pytest_django and not config.pluginmanager.is_blocked(DJANGO_SWITCH):
        from pytest_publishrace.plugin.django import Django

        config.pluginmanager.register(Django(), "publishrace-django")


class _Unrewritten:
    """pytest would compile all our modules anew, for the sake of asserts that need no rewriting."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_publishrace.") else None
