"""One long search. The exit status is 1 if its threads, descriptors or connections grew."""

import argparse
import itertools
import sys
import time

import psutil

from benchmarks.search import endless_search
from benchmarks.soak_verdicts import opened
from fixtures.corpus import lost_update
from pytest_publishrace.postgres.servers.choice import open_server

SAMPLES = 10
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.soak_schedules", description=__doc__
    )
    parser.add_argument("--schedules", type=int, default=100_000, help="at least 200")
    total, process = parser.parse_args().schedules, psutil.Process()
    made, samples, times = itertools.count(1), [], [time.perf_counter()]
    interval = total // SAMPLES

    def sample(run):
        if (count := next(made)) % interval:
            return
        samples.append((process.num_threads(), process.num_fds(), case.value(CONNECTIONS)))
        times.append(time.perf_counter())
        megabytes, each = process.memory_info().rss / 2**20, (times[-1] - times[-2]) / interval
        counts = "".join(f"{number:13}" for number in samples[-1])
        print(f"{count:9,}{counts}{megabytes:8.1f}{each * 1e3:9.1f}", flush=True)

    print("schedules      threads  descriptors  connections      MB  ms each")
    with open_server() as server, opened(server, lost_update.Racy) as (race, case):
        print(endless_search(race, case, total, sample))
    grew = any(max(counts) > counts[0] for counts in zip(*samples, strict=True))
    print("SOMETHING GREW" if grew else "no growth in threads, descriptors or connections")
    return grew


if __name__ == "__main__":
    sys.exit(main())
