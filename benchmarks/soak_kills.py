"""Ends pytest runs at random moments, and checks that nothing stays and no neighbour is harmed.

python -m benchmarks.soak_kills [--runs 100] [--seed 0]
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from pytest_publishrace.postgres.servers.binaries import find_binaries
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.settings import Settings
from tests.servers.engine import can_run, running_engine
from tests.servers.helpers import GivenServer, processes_in, short_folder, value, wait_until
from tests.servers.victim import WAYS, Victim, alive


def end_one(way: str, environment: dict[str, str], moment: float) -> list:
    with tempfile.TemporaryDirectory() as folder:
        victim = Victim(Path(folder), way, hold=0.01, timeout=moment, environment=environment)
        victim.wait_for("worker")
        if not way.startswith("timeout"):
            time.sleep(moment)
        return victim.end()


def soak(runs: int, chance: random.Random, stack: ExitStack) -> None:
    datadir, cache = stack.enter_context(short_folder()), stack.enter_context(short_folder())
    os.environ["PUBLISHRACE_DATADIR"] = str(datadir)
    # The live neighbours: a local server, which also plays the user's, and a run on that one.
    local = stack.enter_context(open_server())
    given = GivenServer(stack.enter_context(local.database()))
    neighbour = stack.enter_context(stack.enter_context(open_server(given.settings)).database())
    [neighbours_folder] = datadir.iterdir()
    # Each with the seconds from collection until the run is well under way.
    sources = {"local": ({}, 0.6), "cold": ({}, 1.5), "dsn": ({"PUBLISHRACE_DSN": given.dsn}, 0.4)}
    engine = None
    if can_run():
        engine = stack.enter_context(running_engine(find_binaries(Settings.read().bindir).folder))
        os.environ["DOCKER_HOST"] = engine.environment["DOCKER_HOST"]
        sources["container"] = (engine.environment, 3.0)

    def leftovers(family: list) -> list:
        strays = set(processes_in(datadir)) - set(processes_in(neighbours_folder))
        return [
            *alive({*family, *strays}),
            *set(datadir.iterdir()) - {neighbours_folder},
            *given.databases() - {neighbour.dbname},
            *(engine.containers() if engine else []),
        ]

    counts: Counter[str] = Counter()
    for run in range(runs):
        way, source = WAYS[run % len(WAYS)], chance.choice(list(sources))
        environment, span = sources[source]
        if source == "cold":
            environment = {"XDG_CACHE_HOME": str(cache / str(run))}
        moment = chance.uniform(0.01, span)
        print(f"{run + 1:4} {way:18} {source:10} after {moment:.2f} s", flush=True)
        family = end_one(way, environment, moment)
        if way == "kill with janitor":
            time.sleep(1)  # what the run had asked of a server or an engine comes to its end
            with open_server(given.settings._replace(datadir=str(datadir))):
                pass
        try:
            wait_until(lambda family=family: not leftovers(family))
        except AssertionError:
            raise SystemExit(f"left behind: {leftovers(family)}") from None
        assert value(neighbour, "SELECT 1") == 1
        counts[source] += 1
    print(f"{runs} runs ended ({dict(counts)}): nothing was left, and the neighbours still work")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    with ExitStack() as stack:
        soak(chosen.runs, random.Random(chosen.seed), stack)


if __name__ == "__main__":
    main()
