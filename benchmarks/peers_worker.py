"""Gives one peer's verdict on one corpus case, in a process that can be ended if it hangs.

Arguments: set-up, race, Racy or Fixed. The DSN comes on stdin, and JSON goes to stdout.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import psycopg
import psycopg2
from psycopg_pool import ConnectionPool

from benchmarks.peers_barrier import direct, round_fails
from fixtures.corpus import RACES

BARRIER_ROUNDS = 200


def barrier(case, restore):
    start = time.perf_counter()
    for runs in range(1, BARRIER_ROUNDS + 1):
        if round_fails(case, restore):
            finish("race", start, runs)
    finish("pass", start, runs)


def frontrun_on_pool(case, restore):
    """The application as it is. frontrun sees its traffic at the socket."""
    import frontrun

    runs = []

    def setup():
        runs.append(restore())
        return [SimpleNamespace(actor=actor, result=None) for actor in case.actors().values()]

    def work(index, slots):
        slots[index].result = slots[index].actor()

    def holds(slots):
        try:
            case.check(SimpleNamespace(results=[slot.result for slot in slots]))
        except AssertionError:
            return False
        return True

    start = time.perf_counter()
    frontrun.explore(setup=list, workers=len, count=2, invariant=lambda _: True)
    once = time.perf_counter() - start  # Its SQL parser loads once in a process.
    start = time.perf_counter()
    try:
        result = frontrun.explore(
            setup=setup,
            workers=[partial(work, index) for index in range(len(case.actors()))],
            invariant=holds,
            reproduce_on_failure=1,  # As we do. Its default is ten.
            lock_timeout=2000,  # The value that its documentation advises.
            timeout_per_run=3,
            warn_nondeterministic_sql=False,  # Or it refuses any INSERT without RETURNING.
        )
    except (psycopg.OperationalError, psycopg2.OperationalError):  # A lock timeout, a deadlock
        finish("race", start, len(runs), once)
    verdict = {True: "pass", False: "race", None: "none"}[result.property_holds]
    finish(verdict, start, len(runs), once)


def frontrun_on_new_connections(case, restore):
    """frontrun reads SQL only on connections that the driver's `connect` opens during a run."""
    pools = ExitStack()

    def connect():
        return psycopg.connect(case.dsn, autocommit=case.autocommit)

    def restore_and_reopen():
        pools.close()
        restore()
        case.pool = pools.enter_context(case.open_pool())

    if isinstance(case.pool, ConnectionPool):  # It never calls `psycopg.connect`.
        case.pool = SimpleNamespace(connection=connect)
        frontrun_on_pool(case, restore)
    else:
        frontrun_on_pool(case, restore_and_reopen)


def finish(verdict, start, runs, once=0.0):
    seconds = time.perf_counter() - start
    print(json.dumps([verdict, seconds, runs, once]), flush=True)
    os._exit(0)  # A stuck actor would keep the process from ending.


if __name__ == "__main__":
    set_up, name, variant = sys.argv[1:]
    with direct(getattr(RACES[name], variant), input()) as opened:
        globals()[set_up](*opened)
