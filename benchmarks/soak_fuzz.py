"""Fuzzes the parsers and the proxy: `python -m benchmarks.soak_fuzz [SECONDS] [FIRST_SEED]`.

The time is shared between the fuzzers. A failure names its fuzzer and seed.
"""

import itertools
import sys
import time
from contextlib import closing

from pytest_publishrace.engine.api import Race
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.servers.choice import open_server
from tests.proxy import fuzzers
from tests.proxy.bench import Bench

SLOWEST_PARSE = 0.25
"""Seconds of processor time for one input."""


def soak(fuzzer, seconds, first_seed, *arguments):
    deadline, slowest = time.monotonic() + seconds, (0.0, 0)
    for seed in itertools.count(first_seed):
        started = time.thread_time()
        fuzzers.run(fuzzer, [seed], *arguments)
        slowest = max(slowest, (time.thread_time() - started, seed))
        if time.monotonic() > deadline:
            break
    count = seed - first_seed + 1
    print(f"{fuzzer.__name__:15}{count:9} inputs, the slowest in {slowest[0] * 1000:.0f} ms")
    if not arguments and slowest[0] > SLOWEST_PARSE:
        sys.exit(f"{fuzzer.__name__} is too slow with seed {slowest[1]}")


def main(seconds=300, first_seed=0):
    share = seconds / 2 / (len(fuzzers.OFFLINE) + 1)
    for fuzzer in fuzzers.OFFLINE:
        soak(fuzzer, share, first_seed)
    with (
        open_server() as server,
        server.database() as address,
        RaceDb(address) as db,
        Race(db) as race,
        closing(Bench(db, race)) as bench,
    ):
        soak(fuzzers.quoting, share, first_seed, db.connect())
        soak(fuzzers.conversation, seconds / 2, first_seed, bench)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
