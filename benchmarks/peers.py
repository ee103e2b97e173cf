"""The corpus under publishrace, frontrun and a plain barrier: one server, the same applications.

Only the search is timed. The peers restore the database with our snapshot.
frontrun gets two set-ups, and each race counts the one that does better.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import time
import venv
from dataclasses import dataclass
from pathlib import Path

from psycopg.conninfo import make_conninfo

from benchmarks.peers_barrier import direct, round_fails
from fixtures.corpus import RACES
from pytest_publishrace import PublishraceError, RaceFound
from pytest_publishrace.engine.api import Race
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.servers.choice import open_server

ROOT = Path(__file__).parents[1]
FRONTRUN = ROOT / ".tools/frontrun/bin/frontrun"
FRONTRUN_NEEDS = [
    "frontrun[sql]==0.8.0",
    "psycopg[binary,pool]",
    "psycopg2-binary",
    "httpx",
    "redis",
]
RIGHT = {"Racy": "race", "Fixed": "pass"}
PEER_SECONDS = 15
REPEATS = 3


@dataclass
class Outcome:
    verdict: str
    seconds: float = math.inf
    runs: int = 0
    once: float = 0.0
    """What only the first search in a process costs. It is not part of `seconds`."""

    def __str__(self):
        took = f"{self.seconds * 1000:7.1f} ms {self.runs:3}" if self.runs else ""
        return f"{self.verdict:4} {took:14}"


def ours(server, name, variant):
    """The median of several searches, each on a new database and a new pool."""
    outcomes = []
    for _ in range(REPEATS):
        with (
            server.database() as address,
            RaceDb(address) as db,
            getattr(RACES[name], variant)(db.dsn, db.execute) as case,
            Race(db) as race,
        ):
            start = time.perf_counter()
            try:
                report = race.explore(**case.arguments(), faults=case.faults)
                verdict = "pass" if report.complete else "none"
            except RaceFound as found:
                report, verdict = found.report, "race" if type(found) is RaceFound else "none"
            except PublishraceError:
                return Outcome("none")
            outcomes.append(Outcome(verdict, time.perf_counter() - start, report.schedules))
    if len({outcome.verdict for outcome in outcomes}) > 1:
        return Outcome("none")
    median = sorted(outcomes, key=lambda outcome: outcome.seconds)[REPEATS // 2]
    median.once = max(outcomes[0].seconds - median.seconds, 0)
    return median


def peer(server, python, set_up, name, variant):
    command = [*python, "-m", "benchmarks.peers_worker", set_up, name, variant]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        server.database() as address,
        subprocess.Popen(command, cwd=ROOT, text=True, process_group=0, **pipes) as worker,
    ):
        try:
            output, errors = worker.communicate(make_conninfo(**address.keywords()), PEER_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(worker.pid, signal.SIGKILL)
            return Outcome("none")
    if worker.returncode:
        raise SystemExit(f"{set_up} broke on {name}.{variant}:\n{errors}")
    return Outcome(*json.loads(output))


def frontrun(server, name):
    def rank(pair):
        wrong = [pair[variant].verdict != RIGHT[variant] for variant in RIGHT]
        return wrong, sum(outcome.seconds for outcome in pair.values())

    pairs = [
        {variant: peer(server, [FRONTRUN, "python"], set_up, name, variant) for variant in RIGHT}
        for set_up in ("frontrun_on_pool", "frontrun_on_new_connections")
    ]
    return min(pairs, key=rank)


def schedule_against_round(server, name, rounds=30):
    """Return the seconds for one of our schedules, and for one plain barrier round."""
    kind = RACES[name].Fixed
    with (
        server.database() as address,
        RaceDb(address) as db,
        kind(db.dsn, db.execute) as case,
        Race(db) as race,
    ):
        start = time.perf_counter()
        report = race.explore(**case.arguments(), prune=False)
        schedule = (time.perf_counter() - start) / report.schedules
    with server.database() as address, direct(kind, make_conninfo(**address.keywords())) as opened:
        start = time.perf_counter()
        if any(round_fails(*opened) for _ in range(rounds)):
            raise SystemExit(f"The fix for {name} failed under a plain barrier.")
        return schedule, (time.perf_counter() - start) / rounds


def print_ratios(label, ratios, worst):
    if ratios:
        name = worst(ratios, key=ratios.get)
        print(
            f"{label}: geometric mean {statistics.geometric_mean(ratios.values()):.1f}x, "
            f"median {statistics.median(ratios.values()):.1f}x, "
            f"worst {ratios[name]:.1f}x ({name}), {len(ratios)} cases"
        )


def compare(server, names, ours_only):
    tools = {"publishrace": lambda name: {v: ours(server, name, v) for v in RIGHT}}
    if not ours_only:
        tools["frontrun"] = lambda name: frontrun(server, name)
        tools["barrier"] = lambda name: {
            v: peer(server, [sys.executable], "barrier", name, v) for v in RIGHT
        }
    print(f"{'verdict, time, runs':32}", *(f"{tool:19}" for tool in tools), sep=" | ")
    table = {}
    for name in names:
        table[name] = row = {tool: measure(name) for tool, measure in tools.items()}
        for variant in RIGHT:
            cells = (row[tool][variant] for tool in tools)
            print(f"{name:26} {variant:5}", *cells, sep=" | ", flush=True)
    return table


def summarize(table, variant, label):
    first = next(iter(table.values()))  # Our first row holds this process's first search.
    right = {
        tool: {
            name: row[tool][variant]
            for name, row in table.items()
            if row[tool][variant].verdict == RIGHT[variant]
        }
        for tool in first
    }
    print(f"{label} of {len(table)}:", ", ".join(f"{tool} {len(right[tool])}" for tool in right))
    warm, cold = {}, {}
    for name in right["publishrace"].keys() & right.get("frontrun", {}).keys():
        our, their = right["publishrace"][name].seconds, right["frontrun"][name]
        warm[name] = their.seconds / our
        cold[name] = (their.seconds + their.once) / (our + first["publishrace"]["Racy"].once)
    print_ratios("  faster than frontrun, in a warm process", warm, min)
    print_ratios("  faster than frontrun, as a process's first search", cold, min)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--ours-only", action="store_true", help="skip the peers' searches")
    parser.add_argument("--race", action="append", choices=RACES, metavar="NAME")
    options = parser.parse_args()
    names = options.race or list(RACES)
    if not (options.ours_only or FRONTRUN.exists()):
        venv.create(FRONTRUN.parents[1], with_pip=True)
        subprocess.run([FRONTRUN.with_name("pip"), "install", "-q", *FRONTRUN_NEEDS], check=True)
    with open_server() as server:
        print(server.description)
        table = compare(server, names, options.ours_only)
        summarize(table, "Racy", "races found")
        summarize(table, "Fixed", "fixes cleared")
        ratios = {}
        for name in names:
            schedule, plain = schedule_against_round(server, name)
            print(f"{name:26} schedule {schedule * 1000:6.2f} ms, round {plain * 1000:5.2f} ms")
            ratios[name] = schedule / plain
        print_ratios("one schedule against one plain barrier round", ratios, max)


if __name__ == "__main__":
    main()
