import pytest

WITH_SPARE_STEPS = ("corpus", "verdicts", "tests")


@pytest.fixture(autouse=True)
def _spare_steps(request, monkeypatch):
    """They take most of a small search's time, and only races through memory need them."""
    if request.path.parent.name not in WITH_SPARE_STEPS:
        monkeypatch.setattr("pytest_publishrace.engine.budget.SPARE_STEPS", 0)
