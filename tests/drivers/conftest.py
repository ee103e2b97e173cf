import shutil
from pathlib import Path

import pytest

SITE = Path(__file__).parents[2] / "fixtures/drivers/django_site"


@pytest.fixture
def site(pytester):
    """A copy of the Django project."""
    shutil.copytree(SITE, pytester.path, dirs_exist_ok=True)
    pytester.makeini("""
        [pytest]
        DJANGO_SETTINGS_MODULE = settings
        pythonpath = .
        filterwarnings = error::pytest.PytestWarning
        asyncio_default_fixture_loop_scope = function
    """)
    return pytester
