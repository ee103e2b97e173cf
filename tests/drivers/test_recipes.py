"""The examples in docs/recipes.md pass as they stand."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_recipes(site):
    page = (ROOT / "docs/recipes.md").read_text()
    *drivers, django = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    site.makepyfile(test_drivers="\n".join(drivers), test_booking=django)
    path = f"pythonpath=. '{ROOT}'"
    site.runpytest_subprocess(
        "-o", path, "-o", "DJANGO_SETTINGS_MODULE=", "test_drivers.py"
    ).assert_outcomes(passed=8)
    site.runpytest_subprocess("test_booking.py").assert_outcomes(passed=1)
