"""What a snapshot costs, and how little that depends on the size of the database.

python -m benchmarks.restore [--soak RESTORES]
"""

import argparse
import time
from contextlib import ExitStack, closing
from statistics import mean, median

import psycopg

from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.snapshot import Snapshot

SMALL = """
    CREATE TABLE accounts (id serial PRIMARY KEY, balance int);
    CREATE TABLE payments (id serial PRIMARY KEY, account int, note text);
    INSERT INTO accounts (balance) VALUES (100), (100);"""
FOREIGN_KEY = "ALTER TABLE payments ADD FOREIGN KEY (account) REFERENCES accounts;"
TABLES = "".join(f"CREATE TABLE other_{n} (id serial PRIMARY KEY, note text);" for n in range(198))
ROWS_BESIDE = "INSERT INTO other_0 (note) SELECT generate_series(1, {});"
ROWS_WITHIN = "INSERT INTO accounts (balance) SELECT generate_series(1, {});"
ROWS_IN_EACH = "".join(ROWS_BESIDE.replace("_0", f"_{n}").format(505) for n in range(198))
SCHEMAS = {
    "2 tables, 2 rows": SMALL,
    "the same with a foreign key": SMALL + FOREIGN_KEY,
    "2 tables, 200 rows, whose order is kept": SMALL + ROWS_WITHIN.format(198),
    "200 tables, 100,000 rows spread over all": SMALL + TABLES + ROWS_IN_EACH,
    "200 tables, 100,000 rows in another": SMALL + TABLES + ROWS_BESIDE.format(100_000),
    "200 tables, 100,000 rows in the raced one": SMALL + TABLES + ROWS_WITHIN.format(100_000),
    "200 tables, 1,000,000 rows in the raced one": SMALL + TABLES + ROWS_WITHIN.format(1_000_000),
}


def milliseconds(function):
    start = time.perf_counter()
    function()
    return (time.perf_counter() - start) * 1000


def run_and_restore(app, snapshot):
    for _ in range(2):
        app.execute("UPDATE accounts SET balance = balance - 1 WHERE id = 1")
        app.execute("INSERT INTO payments (account) VALUES (1)")
    return milliseconds(snapshot.restore)


def prepare(stack, server, schema):
    keywords = stack.enter_context(server.database()).keywords()
    app, conn = (
        stack.enter_context(psycopg.connect(**keywords, autocommit=True)) for _ in range(2)
    )
    app.execute(schema)
    first, *later = [milliseconds(lambda: Snapshot(conn).close()) for _ in range(6)]
    return app, stack.enter_context(closing(Snapshot(conn))), first, median(later)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--soak", type=int, default=1000, help="restores of each database")
    count = parser.parse_args().soak
    with open_server() as server, ExitStack() as stack:
        cases = {label: prepare(stack, server, schema) for label, schema in SCHEMAS.items()}
        times = {label: [] for label in cases}
        for _ in range(max(count // 100, 1)):
            for label, (app, snapshot, *_) in cases.items():
                times[label] += [run_and_restore(app, snapshot) for _ in range(100)]
        print(server.description)
        print(f"{'':44} {'take and close, ms':>19} {'restore, ms':>17}   ratio  last tenth")
        print(f"{'':44} {'first':>10}{'later':>9} {'median':>10}{'mean':>7} of means   to first")
        small = mean(next(iter(times.values())))
        for label, (_, _, first, later) in cases.items():
            spent, tenth = times[label], len(times[label]) // 10
            drift = median(spent[-tenth:]) / median(spent[:tenth])
            print(
                f"{label:44} {first:10.1f}{later:9.1f} {median(spent):10.2f}{mean(spent):7.2f}"
                f"{mean(spent) / small:9.2f}{drift:11.2f}"
            )


if __name__ == "__main__":
    main()
