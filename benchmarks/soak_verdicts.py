"""Do verdicts repeat? Replays each corpus failure, then reruns the corpus and the contract.

Every core is kept busy meanwhile. The exit status is 1 if any verdict differed.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager

from fixtures.corpus import RACES
from pytest_publishrace import PublishraceError, RaceFound
from pytest_publishrace.engine.api import Race
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.servers.choice import open_server


def spin():
    parent = multiprocessing.parent_process()
    while parent.is_alive():
        sum(range(1_000_000))


@contextmanager
def busy(cores):
    context = multiprocessing.get_context("spawn")
    spinners = [context.Process(target=spin, daemon=True) for _ in range(cores)]
    for spinner in spinners:
        spinner.start()
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.terminate()


@contextmanager
def opened(server, kind):
    with (
        server.database() as address,
        RaceDb(address) as db,
        kind(db.dsn, db.execute) as case,
        Race(db) as race,
    ):
        yield race, case


def verdict(call, *args, **kwargs):
    """Return a verdict's kind, and whatever else about it must never vary."""
    try:
        report = call(*args, **kwargs)
    except RaceFound as found:
        return type(found).__name__, found.schedule, found.run and len(found.run.steps)
    except PublishraceError as error:
        return type(error).__name__, str(error)
    return ("complete" if report.complete else "incomplete",)


def explore(server, kind):
    with opened(server, kind) as (race, case):
        return verdict(race.explore, **case.arguments(), faults=case.faults)


def replays(server, kind, count):
    with opened(server, kind) as (race, case):
        yield (first := verdict(race.explore, **case.arguments(), faults=case.faults))
        for _ in range(count if first[0] == "RaceFound" else 0):
            yield verdict(race.replay, first[1], **case.arguments())


def contract(target):
    """Return pytest's exit status, and the verdict on each rule."""
    command = [sys.executable, "-m", "pytest", "-q", "-rpfE", f"--publishrace-target={target}"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    lines = (line.split(" - ")[0] for line in done.stdout.splitlines())
    failures = sorted(line for line in lines if line.startswith(("FAILED ", "ERROR ")))
    return f"exit {done.returncode}", *failures


def steady(label, expected, verdicts):
    seen = Counter(verdicts)
    good = len(seen) == 1 and next(iter(seen))[0] == expected
    print(f"{'ok' if good else 'UNSTEADY':8} {label:36} {dict(seen)}", flush=True)
    return good


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak_verdicts", description=__doc__)
    parser.add_argument("--replays", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=30, help="of the corpus")
    parser.add_argument("--contracts", type=int, default=30, help="runs on the reference")
    parser.add_argument("--busy", type=int, default=os.cpu_count(), help="cores to keep busy")
    parser.add_argument("--race", action="append", choices=RACES, metavar="NAME")
    options = parser.parse_args()
    good = []
    with busy(options.busy), open_server() as server:
        for name in options.race or RACES:
            racy, fixed = RACES[name].Racy, RACES[name].Fixed
            good.append(
                steady(f"{name} replays", "RaceFound", replays(server, racy, options.replays))
            )
            for kind, expected in (racy, "RaceFound"), (fixed, "complete"):
                if verdicts := [explore(server, kind) for _ in range(options.repeats)]:
                    good.append(steady(f"{name} {kind.__name__}", expected, verdicts))
        if verdicts := [contract("reference") for _ in range(options.contracts)]:
            good.append(steady("contract", "exit 0", verdicts))
    print(f"{sum(good)} of {len(good)} steady")
    return not all(good)


if __name__ == "__main__":
    sys.exit(main())
