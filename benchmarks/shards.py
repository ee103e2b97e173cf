"""One search in one pytest process, and in shards on xdist's workers. pytest runs this file too."""

import argparse
import os
import re
import subprocess
import sys
import time

import pytest

from fixtures.corpus import lost_update


def explore(race, race_db):
    with lost_update.Racy(race_db.dsn, race_db.execute) as case:

        def request(allocations):
            return lambda: [case.allocate("mug", allocations) for _ in range(allocations)]

        report = race.explore([request(n) for n in (1, 2, 2)], lambda run: None, budget=100_000)
    print(f"<{report.schedules} runs>")


def test_whole(race, race_db):
    explore(race, race_db)


@pytest.mark.publishrace_shards(int(os.environ.get("SHARDS", 2)))
def test_split(race, race_db):
    explore(race, race_db)


def timed_pytest(*arguments, status=0, folder=None, **environment):
    """Return the seconds that the whole process took, and its output."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    began = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode != status:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - began, done.stdout


def measure(label, test, *arguments, **environment):
    seconds, output = timed_pytest(
        f"{__file__}::{test}", "-rP", "--timeout=0", *arguments, **environment
    )
    verdict = re.search(r"every order tried, .*", output) or sys.exit(output)
    runs = " + ".join(re.findall(r"<(\d+) runs>", output))
    print(f"{label:12} {seconds:6.1f} s  {verdict[0]} ({runs})", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shards", description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    workers = parser.parse_args().workers
    one = measure("1 process", "test_whole")
    many = measure(f"{workers} workers", "test_split", f"-n{workers}", SHARDS=str(workers))
    print(f"{one / many:.2f} times faster on {os.cpu_count()} cores, start-up included")


if __name__ == "__main__":
    main()
