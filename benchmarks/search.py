"""What pruning saves, and how little a search depends on the database's size and its own length."""

import argparse
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

from benchmarks.soak_verdicts import opened
from fixtures.corpus import lost_update
from pytest_publishrace.contract.builtin import Reference
from pytest_publishrace.demo.publish import _trial
from pytest_publishrace.engine import explore
from pytest_publishrace.engine.search.model import Choice, Model, Status, enabled, with_late
from pytest_publishrace.postgres.servers.choice import open_server

ROUNDS = 9


def publish(trial, app, count, **options):
    """Return the report, the outcomes, and what the search learned."""
    outcomes, models = set(), []

    def note(run):
        status = trial.target.status(app.project)
        answers = sorted(answer.outcome for answer in run.results)
        outcomes.add((*answers, len(trial.orchestrator.deploys), status.live, status.error))

    def remembered(*arguments):
        models.append(Model(*arguments))
        return models[-1]

    with mock.patch.object(explore, "Model", remembered):
        report = trial.race.explore([trial.publisher(app)] * count, note, **options)
    if not report.complete:
        sys.exit(f"{count} publishers: {report}")
    return report, outcomes, models[-1]


def orders_in(model):
    """Count every order without running it. A complete search knows what each step does."""

    @cache
    def orders(state, lane=None):
        if lane is None:
            statuses = [event.status for event in state]
            lanes = with_late(enabled(statuses, range(len(state))), statuses, model.kin, {})
            return sum(orders(state, lane) for lane in lanes) or 1
        after = model.after(state, lane, model.find(state, Choice(lane)))
        # As in a real brute force, an actor's start is one with its first step.
        return orders(after, lane if state[lane].status is Status.NEW else None)

    return orders(model.start)


def pruning(server, options):
    print("publishers  schedules  all orders  ratio  brute force, really run")
    with _trial(Reference(), server) as trial:
        app = trial.live_app()
        for count in range(2, options.publishers + 1):
            report, outcomes, model = publish(trial, app, count)
            orders, compared = orders_in(model), "no: its orders are only counted"
            if count <= options.brute:
                brute, theirs, _ = publish(trial, app, count, prune=False, budget=10**9)
                if theirs != outcomes:
                    sys.exit(f"The outcomes differ: {outcomes} and {theirs}")
                compared = f"{brute.schedules:,} schedules, the same outcomes"
            ratio = orders / report.schedules
            print(f"{count:10} {report.schedules:10,} {orders:11,} {ratio:6,.0f}  {compared}")


def seconds_per_schedule(race, case):
    """The median time between two checks, and the whole call with its one-off costs."""
    checks, began = [], time.perf_counter()
    race.explore(case.actors(), lambda run: checks.append(time.perf_counter()))
    whole = time.perf_counter() - began
    return statistics.median(later - earlier for earlier, later in pairwise(checks)), whole


def sizes(server, options):
    with ExitStack() as stack:
        cases = {"1 table, 1 row": stack.enter_context(opened(server, lost_update.Racy))}
        for tables, rows in (200, 100_000), (200, 1_000_000), (2000, 1_000_000):
            race, case = stack.enter_context(opened(server, lost_update.Racy))
            for n in range(1, tables):
                case.execute(f"CREATE TABLE other_{n} (id serial PRIMARY KEY, note text)")
                case.execute(f"INSERT INTO other_{n} SELECT generate_series(0, {rows // tables})")
            case.execute("VACUUM ANALYZE")
            cases[f"{tables:,} tables, {rows:,} rows"] = race, case
        rounds = [[seconds_per_schedule(*case) for case in cases.values()] for _ in range(ROUNDS)]
    print(f"{'':29} schedule, ms  ratio   explore, ms: first  later")
    small = statistics.median(times[0][0] for times in rounds)
    for label, times in zip(cases, zip(*rounds, strict=True), strict=True):
        schedule, call = map(statistics.median, zip(*times, strict=True))
        print(
            f"{label:29} {schedule * 1e3:12.2f} {schedule / small:6.2f} "
            f"{times[0][1] * 1e3:20.0f} {call * 1e3:6.0f}"
        )


def endless_search(race, case, budget, check=lambda run: None):
    """Two requests that draw ten numbers and allocate have over 100,000 distinct orders."""
    case.execute("CREATE SEQUENCE numbers")

    def request(quantity):
        with case.pool.connection() as conn:
            for _ in range(10):
                conn.execute("SELECT nextval('numbers')")
        case.allocate("mug", quantity)

    report = race.explore([lambda: request(2), lambda: request(3)], check, budget=budget)
    assert report.schedules == budget, report
    return report


def peak_megabytes(budget):
    with open_server() as server, opened(server, lost_update.Racy) as (race, case):
        endless_search(race, case, budget)
    # Not getrusage, whose peak a new process inherits from its parent.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def memory(server, options):
    peaks = []
    for budget in [200, 2000, 20_000][: 3 if options.long else 2]:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            peaks.append(fresh.submit(peak_megabytes, budget).result())
        growth = f", {peaks[-1] / peaks[-2]:.2f} times the last" if peaks[1:] else ""
        print(f"{budget:6,} schedules: peak {peaks[-1]:.1f} MB{growth}", flush=True)


def main():
    parts = {part.__name__: part for part in (pruning, sizes, memory)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--publishers", type=int, default=5)
    parser.add_argument("--brute", type=int, default=3, help="publishers to run in every order")
    parser.add_argument("--long", action="store_true", help="memory at 20,000 schedules too")
    options = parser.parse_args()
    with open_server() as server:
        print(server.description)
        for name in [options.only] if options.only else parts:
            print()
            parts[name](server, options)


if __name__ == "__main__":
    main()
