"""The plain barrier that the benchmarks compare with: fresh threads, direct connections."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psycopg

from pytest_publishrace.postgres.snapshot import Snapshot

HANG = 2.0
"""Seconds after which an actor counts as stuck. Postgres needs one to see a deadlock."""


@contextmanager
def direct(kind, dsn):
    """Open a corpus case without the proxy. Yield it, and a function that starts it afresh."""
    with (
        psycopg.connect(dsn, autocommit=True) as checks,
        kind(dsn, checks.execute) as case,
        psycopg.connect(dsn, autocommit=True) as restores,
    ):
        snapshot = Snapshot(restores)

        def restore():
            snapshot.restore()
            case.reset()

        yield case, restore


def release(actors):
    """Run the actors from a barrier. Return their results, or raise the first failure."""
    barrier = threading.Barrier(len(actors))
    results = [TimeoutError("an actor is stuck")] * len(actors)

    def run(index, actor):
        barrier.wait()
        try:
            results[index] = actor()
        except Exception as error:
            results[index] = error

    threads = [threading.Thread(target=run, args=job, daemon=True) for job in enumerate(actors)]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + HANG
    for thread in threads:
        thread.join(deadline - time.monotonic())
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def round_fails(case, restore):
    restore()
    try:
        case.check(SimpleNamespace(results=release(list(case.actors().values()))))
    except (AssertionError, TimeoutError, psycopg.errors.DeadlockDetected):
        return True
    return False
