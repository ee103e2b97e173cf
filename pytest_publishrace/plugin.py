"""The pytest plugin. Nothing it loads imports a heavy library until a fixture is used."""

import pytest

_PARTS = ("postgres", "race", "summary", "mail", "contract", "django")


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # Not pytest_plugins: for each name there, pytest 9 reads every installed package's metadata.
    for part in _PARTS:
        pluginmanager.import_plugin(f"pytest_publishrace.hooks.{part}")
