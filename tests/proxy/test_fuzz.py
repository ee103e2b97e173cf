"""A short, seeded part of `python -m benchmarks.soak_fuzz`."""

import pytest

from tests.proxy import fuzzers


@pytest.mark.parametrize("fuzzer", fuzzers.OFFLINE)
def test_without_a_server(fuzzer):
    fuzzers.run(fuzzer, range(100 if fuzzer is fuzzers.repetitive_sql else 1000))


def test_quoting(race_db):
    fuzzers.run(fuzzers.quoting, range(2000), race_db.connect())


def test_conversations(bench):
    fuzzers.run(fuzzers.conversation, range(12), bench)
