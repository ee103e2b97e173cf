"""Both drivers are installed here, and psycopg 3 only as our dependency."""

import pytest

from pytest_publishrace.plugin.django_driver import _declares_psycopg3

SETTINGS = 'DATABASES = {{"default": {{"ENGINE": "django.db.backends.postgresql", "OPTIONS": {}}}}}'
DRIVER = """
def test_driver():
    import psycopg
    from django.db import connection
    from django.db.backends.postgresql.psycopg_any import is_psycopg3

    assert is_psycopg3 == (connection.Database is psycopg)
    print("driver:", connection.Database.__name__)
"""
QUEUE = {"queue-1.dist-info/METADATA": "Name: queue\nVersion: 1\nRequires-Dist: psycopg[pool]\n"}
REQUESTED = {"psycopg-3.dist-info/REQUESTED": "", "psycopg-3.dist-info/METADATA": "Version: 3.2.0"}
FROZEN = "psycopg==3.2.1 \\\n  # via pytest-publishrace\npytest-publishrace==0.1.0\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    ("files", "arguments", "driver"),
    [
        ({}, [], "psycopg2"),
        ({"requirements.txt": "psycopg[binary]"}, [], "psycopg"),
        ({"settings.py": SETTINGS.format({"server_side_binding": True})}, [], "psycopg"),
        (REQUESTED, [], "psycopg"),
        (QUEUE, [], "psycopg"),
        (QUEUE, ["--publishrace-django-driver=psycopg2"], "psycopg2"),
    ],
    ids=["ours alone", "declared", "settings", "requested", "another package's", "named"],
)
def test_a_project_keeps_its_driver(files, arguments, driver, pytester):
    write(pytester.path, {"settings.py": SETTINGS.format({}), "test_it.py": DRIVER, **files})
    result = pytester.runpytest_subprocess("--ds=settings", "-s", *arguments)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"*driver: {driver}"])


@pytest.mark.parametrize(
    ("files", "declared"),
    [
        ({"pyproject.toml": 'dependencies = ["psycopg>=3", "pytest-publishrace"]'}, True),
        ({"pyproject.toml": '[tool.poetry.dependencies]\npsycopg = "^3.1"'}, True),
        ({"requirements/base.txt": "\ufeffPsycopg\r\npsycopg2-binary\r\n"}, True),
        ({"environment.yml": "dependencies:\n  - psycopg=3.2\n"}, True),
        ({"requirements-dev.txt": FROZEN}, True),
        ({"requirements-dev.txt": FROZEN, "requirements.txt": "psycopg2==2.9.9"}, False),
        ({"requirements.txt": "psycopg2\n# psycopg\npsycopg-pool\ntypes-psycopg2"}, False),
        ({"pyproject.toml": 'dependencies = ["psycopg2"]\nmodule = ["psycopg.*"]'}, False),
    ],
)
def test_what_a_project_declares(files, declared, tmp_path):
    write(tmp_path, {**files, ".git/HEAD": "", "backend/pytest.ini": ""})
    assert _declares_psycopg3(tmp_path) == _declares_psycopg3(tmp_path / "backend") == declared
