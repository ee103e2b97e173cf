"""Under pytest-django, a test that uses `race_db` finds Django connected to it, migrated.

Other tests keep pytest-django's own database. To switch this off, pass
`-p no:pytest_publishrace.hooks.django`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pytest

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.plugin import LOADED, fixtures
from pytest_publishrace.plugin.postgres import NOTES

_LOGIN = {"HOST": "host", "PORT": "port", "NAME": "dbname", "USER": "user", "PASSWORD": "password"}
# Options that describe the project's own server, and would not let Django into ours.
_SERVER_OPTIONS = (
    *_LOGIN.values(),
    *("ssl", "gss", "require", "service", "passfile", "channel_binding", "assume_role"),
)
_WRAPPED = (
    "{} wraps this test in one transaction, which hides its rows from the actors' connections. "
    "Leave it out, or use @pytest.mark.django_db(transaction=True): race_db gives each test a "
    "clean, migrated database."
)


class Django:
    def pytest_runtest_setup(self, item: Any) -> None:
        if not fixtures.uses(item, "race_db") or not _on_postgres():
            return
        if cause := _transaction_around(item):
            pytest.fail(_WRAPPED.format(cause), pytrace=False)
        # pytest-django would build a database on the project's server, and flush the seed rows.
        fixtures.stand_in(item, "_publishrace_django", ["_django_db_marker", "_django_db_helper"])
        item.fixturenames = [name for name in item.fixturenames if name != "django_db_setup"]

    @pytest.fixture(scope="session")
    @staticmethod
    def publishrace_migrate(request: pytest.FixtureRequest) -> Callable[[str], None] | None:
        """Run Django's migrations once. Each test gets a copy of the database that they leave."""
        if not _on_postgres():
            return None
        from django.apps import apps
        from django.core.management import call_command
        from django.db import connection
        from django.test import override_settings

        blocker = request.getfixturevalue("django_db_blocker")
        settings = {}
        wanted = request.getfixturevalue("django_db_use_migrations")
        if not (wanted and connection.settings_dict["TEST"]["MIGRATE"]):
            settings["MIGRATION_MODULES"] = dict.fromkeys(apps.app_configs)

        def migrate(dsn: str) -> None:
            with blocker.unblock(), _connected_to(dsn), override_settings(**settings):
                call_command("migrate", run_syncdb=True, interactive=False, verbosity=0)
                call_command("createcachetable")

        return _reusing(migrate, request, no_migrations=bool(settings))

    @pytest.fixture
    def _publishrace_django(self, race_db: Any, django_db_blocker: Any) -> Iterator[None]:
        from pytest_publishrace.plugin.django_requests import separate_requests

        with (
            django_db_blocker.unblock(),
            _connected_to(race_db.dsn),
            pytest.MonkeyPatch.context() as patch,
        ):
            separate_requests(patch)
            yield


def _reusing(
    migrate: Callable[[str], None], request: pytest.FixtureRequest, no_migrations: bool
) -> Callable[[str], None]:
    """xdist's workers share one result, and --reuse-db keeps it for the next run."""
    from pytest_publishrace.plugin import django_sources
    from pytest_publishrace.postgres.servers.reuse import Reuse

    config, fixture = request.config, request.getfixturevalue
    name = f"{os.environ.get('DJANGO_SETTINGS_MODULE')}{'-no-migrations' * no_migrations}.dump"
    worker = getattr(config, "workerinput", None)
    reuse, afresh = fixture("django_db_keepdb"), fixture("django_db_createdb")
    cache = _cache_folder(config) if reuse or afresh else None
    if cache and not reuse:
        (cache / name).unlink(missing_ok=True)
        cache = None
    if not (cache or worker):
        return migrate
    return Reuse(
        migrate,
        fixture("_publishrace_server").client,
        (cache or fixture("tmp_path_factory").getbasetemp().parent) / name,
        run=worker["testrunuid"] if worker else os.urandom(16).hex(),
        began=LOADED,
        sources=django_sources if cache else None,
        afresh=afresh,
        tell=config.stash.setdefault(NOTES, []).append,
    )


def _cache_folder(config: pytest.Config) -> Path | None:
    """None if pytest's cache is switched off, or cannot be written."""
    with suppress(OSError):
        if hasattr(config, "cache") and os.access(
            path := config.cache.mkdir("publishrace"), os.W_OK
        ):
            return path
    return None


def _on_postgres() -> bool:
    from pytest_django.lazy_django import django_settings_is_configured

    if not django_settings_is_configured():
        return False
    from django.db import connection

    return bool(connection.vendor == "postgresql")


def _transaction_around(item: Any) -> str | None:
    """Name what would run the test inside a transaction."""
    from django.test import TestCase
    from pytest_django.fixtures import validate_django_db

    if item.cls and issubclass(item.cls, TestCase):
        return "django.test.TestCase"
    marker = item.get_closest_marker("django_db")
    if marker and any(validate_django_db(marker)[:2]):  # transaction, reset_sequences
        return None
    if {"transactional_db", "live_server"} & set(item.fixturenames):
        return None
    if marker:
        return "@pytest.mark.django_db"
    return "The `db` fixture" if "db" in item.fixturenames else None


@contextmanager
def _connected_to(dsn: str) -> Iterator[None]:
    """Send the default database's traffic to `dsn`, from every thread."""
    from django.db import connections
    from django.db.backends.base.base import NO_DB_ALIAS, BaseDatabaseWrapper
    from psycopg.conninfo import conninfo_to_dict

    aliases = [alias for alias in connections if _is_default(connections.settings, alias)]
    options = conninfo_to_dict(dsn)
    login = {setting: options.pop(keyword, "") for setting, keyword in _LOGIN.items()}
    ensure_connection = BaseDatabaseWrapper.ensure_connection
    moved: WeakSet[Any] = WeakSet()

    def ensure_ours(wrapper: Any) -> None:
        if wrapper not in moved:
            if wrapper.alias not in (*aliases, NO_DB_ALIAS):
                raise PublishraceError(
                    f"Django's database {wrapper.alias!r} is closed to this test: race_db stands "
                    "in only for 'default' and for aliases whose TEST['MIRROR'] is 'default'."
                )
            _disconnect(wrapper)  # A thread may have kept its connection from an earlier test.
            moved.add(wrapper)
        ensure_connection(wrapper)

    with pytest.MonkeyPatch.context() as patch:
        _forget(aliases)
        for alias in aliases:
            settings = connections.settings[alias]  # All threads share this one dict.
            kept = {
                k: v for k, v in settings["OPTIONS"].items() if not k.startswith(_SERVER_OPTIONS)
            }
            for name, value in {**login, "OPTIONS": kept | options}.items():
                patch.setitem(settings, name, value)
        patch.setattr(BaseDatabaseWrapper, "ensure_connection", ensure_ours)
        try:
            yield
        finally:
            for wrapper in list(moved):
                _disconnect(wrapper)
            _forget(aliases)


def _is_default(databases: dict[str, Any], alias: str) -> bool:
    ours, default = databases[alias], databases["default"]
    same = all(ours[name] == default[name] for name in ("ENGINE", "HOST", "PORT", "NAME"))
    return same or ours["TEST"]["MIRROR"] == "default"


def _disconnect(wrapper: Any) -> None:
    wrapper.inc_thread_sharing()
    wrapper.close()
    wrapper.dec_thread_sharing()


def _forget(aliases: list[str]) -> None:
    """Drop what Django has kept from the database that it used until now."""
    from django.apps import apps
    from django.db import connections

    for alias in aliases:
        connections[alias].close()
        if connections.settings[alias]["OPTIONS"].get("pool"):
            connections[alias].close_pool()
    if apps.is_installed("django.contrib.contenttypes"):
        apps.get_model("contenttypes", "ContentType").objects.clear_cache()
