from tests.reports.conftest import project

__all__ = ["project"]
