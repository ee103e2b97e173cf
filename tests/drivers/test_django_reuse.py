"""--reuse-db, --create-db and xdist, on a project whose seed comes from four places."""

import pytest

from tests.drivers.test_django import COUNT_MIGRATIONS, add_settings

SEED = """
from pathlib import Path
from django.conf import settings
from django.db import migrations
from shows.names import PREFIX

TITLE = Path("title.txt").read_text()

def seed(apps, editor):
    parts = [PREFIX, TITLE, settings.SEASON, "d"]
    editor.execute("CREATE TABLE seed AS SELECT %s::text AS title", ["".join(parts)])

class Migration(migrations.Migration):
    dependencies = [("shows", "0001_initial")]
    operations = [migrations.RunPython(seed)]
"""
TEST = """
import importlib, os, pytest
import shows.names, shows.views
from shows.models import Show

importlib.import_module("shows.migrations.0002_seed")  # as pytest-django's own set-up does

@pytest.mark.parametrize("n", range(2))
def test_it(race_db, n):
    assert race_db.execute("TABLE seed").fetchall() == [(os.environ["TITLE"],)]
    assert Show.objects.all().delete()[0] == 1
"""


@pytest.fixture
def migrations(site, monkeypatch):
    """Runs pytest, which must find this title, and says how often the migrations ran."""
    files = {"shows/migrations/0002_seed": SEED, "shows/names": "from .prefix import *"}
    site.makepyfile(TEST, conftest=COUNT_MIGRATIONS, **files, **{"shows/prefix": "PREFIX = 'a'"})
    (site.path / "title.txt").write_text("b")
    add_settings(site, "import os\nSEASON = os.environ.get('SEASON', 'c')\n")
    for name, text in {"DISABLE_PLUGIN_AUTOLOAD": "1", "PLUGINS": "pytest_django.plugin"}.items():
        monkeypatch.setenv(f"PYTEST_{name}", text)
    site.makeini(
        "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .\naddopts = -p publishrace"
    )

    def run(title, *arguments):
        log = site.path / "migrated"
        log.write_text("")
        monkeypatch.setenv("TITLE", title)
        site.runpytest_subprocess(*arguments).assert_outcomes(passed=2)
        return log.read_text().count("once")

    return run


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_kept_database_is_never_stale(migrations, site, monkeypatch):
    assert migrations("abcd", "--reuse-db") == 1
    edit(site.path / "shows/views.py", "import", " import")
    assert migrations("abcd", "--reuse-db") == 0
    edit(site.path / "shows/prefix.py", "'a'", "'AA'")
    assert migrations("AAbcd", "--reuse-db") == 1
    edit(site.path / "title.txt", "b", "B")
    assert migrations("AABcd", "--reuse-db") == 1
    monkeypatch.setenv("SEASON", "C")
    assert migrations("AABCd", "--reuse-db") == 1
    edit(site.path / "shows/migrations/0002_seed.py", '"d"', '"DD"')
    assert migrations("AABCDD", "--reuse-db") == 1


def test_workers_share_one_run_of_the_migrations(migrations):
    workers = ["-p", "xdist.plugin", "-n2"]
    assert migrations("abcd", *workers) == 1
    assert migrations("abcd", "--reuse-db") == 1
    assert migrations("abcd", "--reuse-db", "--create-db", *workers) == 1
