"""`race.burst` against a bare threading.Barrier: the spread of starts, and the hit rate."""

import statistics
import time

from psycopg.conninfo import make_conninfo
from psycopg_pool import ConnectionPool

from benchmarks.peers_barrier import direct, release, round_fails
from fixtures.corpus import RACES
from pytest_publishrace import RaceFound
from pytest_publishrace.engine.api import Race
from pytest_publishrace.postgres.database import RaceDb
from pytest_publishrace.postgres.servers.choice import open_server

SPREAD_ROUNDS = {2: 200, 32: 30, 256: 10}
HIT_ROUNDS = 100
# These hang or deadlock when they hit, or need a fault.
NOT_COUNTED = {
    "read_before_listen",
    "stranded_advisory_lock",
    "foreign_key_deadlock",
    "zombie_release",
}


def spreads(server, count, rounds):
    """Return the median time from first start to last start: ours, and the barrier's."""

    def actor():
        start = time.perf_counter()
        with pool.connection() as conn:
            conn.execute("SELECT 1")
        return start

    ours = []
    with server.database() as address:
        with RaceDb(address) as db, ConnectionPool(db.dsn) as pool, Race(db) as race:
            pool.wait()
            race.burst([actor] * count, check=lambda run: ours.append(run.results), rounds=rounds)
        with ConnectionPool(make_conninfo(**address.keywords())) as pool:
            pool.wait()
            bare = [release([actor] * count) for _ in range(rounds)]
    return [
        statistics.median(max(starts) - min(starts) for starts in side) for side in (ours, bare)
    ]


def hits(server, kind):
    with (
        server.database() as address,
        RaceDb(address) as db,
        kind(db.dsn, db.execute) as case,
        Race(db) as race,
    ):
        try:
            report = race.burst(**case.arguments(), rounds=HIT_ROUNDS)
        except RaceFound as found:
            report = found.report
    with server.database() as address, direct(kind, make_conninfo(**address.keywords())) as opened:
        return report.failed_rounds, sum(round_fails(*opened) for _ in range(HIT_ROUNDS))


def main():
    with open_server() as server:
        for count, rounds in SPREAD_ROUNDS.items():
            ours, bare = spreads(server, count, rounds)
            print(
                f"spread of {count:3} actors: burst {ours * 1000:7.3f} ms, "
                f"barrier {bare * 1000:7.3f} ms, ratio {ours / bare:.2f}"
            )
        for name in RACES:
            if name not in NOT_COUNTED:
                ours, bare = hits(server, RACES[name].Racy)
                print(f"{name:26} hits in {HIT_ROUNDS} rounds: burst {ours:3}, barrier {bare:3}")


if __name__ == "__main__":
    main()
