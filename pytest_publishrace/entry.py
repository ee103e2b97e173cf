"""The pytest11 entry point.

pluggy refuses one module under two names. This stand-in takes the name "publishrace", so that
autoload, `-p publishrace` and `pytest_plugins` can be mixed freely.
"""

import pytest


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.import_plugin("pytest_publishrace.plugin")
