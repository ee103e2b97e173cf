from contextlib import closing

import pytest

from tests.proxy.bench import Bench
from tests.service.conftest import node_folder  # noqa: F401


@pytest.fixture
def bench(race_db, race):
    with closing(Bench(race_db, race)) as bench:
        yield bench
