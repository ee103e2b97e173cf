"""Django projects, each in a pytest of its own, because settings load once in a process."""

import pytest

COUNT_MIGRATIONS = """
from django.db.models.signals import post_migrate

def log(app_config, **_):
    if app_config.label == "shows":
        with open("migrated", "a") as file:
            file.write("once ")

post_migrate.connect(log)
"""


def add_settings(site, text):
    with (site.path / "settings.py").open("a") as settings:
        settings.write(text)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_races_need_no_set_up(site, driver):
    site.makeconftest(COUNT_MIGRATIONS)
    result = site.runpytest_subprocess("race_tests.py", f"--publishrace-django-driver={driver}")
    result.assert_outcomes(passed=11, errors=3)
    for cause in ("@pytest.mark.django_db", "The `db` fixture", "django.test.TestCase"):
        result.stdout.fnmatch_lines(
            [f"{cause} wraps this test in one transaction*transaction=True*"]
        )
    assert (site.path / "migrated").read_text() == "once "


def test_ordinary_tests_keep_their_own_database(site, race_db):
    """With Django's pool and a live server, whose connections outlast a test."""
    address = race_db.address
    login = {
        "HOST": address.host,
        "PORT": address.port,
        "USER": address.user,
        "PASSWORD": address.password,
        "NAME": address.dbname,
        "OPTIONS": {**address.options, "pool": True},
    }
    add_settings(site, f"DATABASES = {{'default': NOWHERE | {login}}}\nSTATIC_URL = '/static/'")
    site.makeconftest("""
        import pytest

        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(items):
            items.sort(key=lambda item: item.name)
    """)
    site.makepyfile(f"""
        import httpx
        from django.db import connection
        from race_tests import buyers, one_ticket

        def database():
            with connection.cursor() as cursor:
                return cursor.execute("SELECT current_database()").fetchone()

        def test_1_before(db):
            assert database() == ("test_{address.dbname}",)

        def test_2_race(race, race_db):
            assert database() == race_db.execute("SELECT current_database()").fetchone()
            assert race.explore(buyers("/shows/premiere/tickets"), check=one_ticket).complete

        def test_3_live_server(race, live_server):
            url = live_server + "/shows/premiere/tickets"
            with httpx.Client() as client:
                book = lambda: client.post(url, data={{"buyer": "web"}}).status_code
                assert race.explore([book] * 2, check=one_ticket).complete

        def test_4_after(db):
            test_1_before(db)
    """)
    site.runpytest_subprocess().assert_outcomes(passed=4)


def test_no_migrations_builds_the_tables_from_the_models(site):
    site.makepyfile("""
        def test_empty(race_db):
            assert race_db.execute("SELECT count(*) FROM shows_show").fetchone() == (0,)
    """)
    site.runpytest_subprocess("--no-migrations").assert_outcomes(passed=1)


def test_django_is_not_imported_in_a_project_without_it(pytester):
    pytester.makepyfile("""
        import sys

        def test_plain(race_db, pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("django")
            assert "django" not in sys.modules
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
