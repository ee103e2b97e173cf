"""The pytest plugin. Nothing it loads imports a heavy library until a fixture is used."""

import pytest

from pytest_publishrace.plugin import fixtures

_PARTS = ("postgres", "race", "summary", "mail", "contract", "green_threads", "django_driver")
DJANGO_SWITCH = "pytest_publishrace.hooks.django"
"""The name that users give to `-p no:` in order to connect Django themselves."""


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # Not pytest_plugins: for each name there, pytest 9 reads every installed package's metadata.
    for part in _PARTS + ("django",) * (not pluginmanager.is_blocked(DJANGO_SWITCH)):
        pluginmanager.import_plugin(f"{__name__}.{part}")
    fixtures.give_way(pluginmanager)
