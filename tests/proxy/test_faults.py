"""Refusals, cuts, cancellations, and clients and backends that go away."""

import itertools
import struct
from contextlib import closing
from functools import partial

import psycopg
import pytest

from pytest_publishrace.postgres.proxy import wire
from tests.proxy.raw import DONE, Client, H, Q, S, X, codes, data, greeting, open_socket, play
from tests.proxy.test_drivers import INSERT, with_asyncpg, with_psycopg, with_psycopg2
from tests.proxy.test_messages import COPY, ONE, TWO
from tests.servers.helpers import wait_until


def copy_rows(connection):
    with connection.cursor().copy(COPY) as copy:
        copy.write("1\n2\n")


@pytest.mark.parametrize(
    "scenario",
    [
        with_psycopg2(lambda cursor: cursor.execute(f"{ONE}, (2) RETURNING n")),
        with_psycopg2(lambda cursor: cursor.execute(f"{ONE}; TABLE t; {TWO}")),
        with_psycopg2(lambda cursor: cursor.execute(f"BEGIN; {ONE}; {TWO}; COMMIT")),
        with_psycopg(lambda c: c.cursor().executemany(INSERT, [[1], [2]])),
        with_psycopg(copy_rows),
        with_asyncpg(lambda c: c.executemany("INSERT INTO t VALUES ($1)", [[1], [2]])),
        with_asyncpg(lambda c: c.copy_records_to_table("t", records=[(1, ""), (2, "")])),
        partial(play, [(X(COPY) + H + data("1\n2\n") + DONE + S)]),
    ],
    ids=["one", "several", "whole", "many", "copy", "async-many", "async-copy", "extended-copy"],
)
def test_crash_undoes_it_and_a_lost_commit_keeps_it(scenario, bench):
    assert bench.after_faults(scenario) == {"crash": {()}, "lost_commit": {(1, 2)}}


def test_refused_batch_gets_one_error_and_the_connection_goes_on(bench):
    seen = []

    def batch():
        replies = client.say(X(ONE) + H + X(TWO) + H + X("TABLE t") + S)
        seen.append((len(codes(replies)), replies[-1]))

    def check(run):
        assert bench.rows() == ([] if run.fault and run.fault.actor == 0 else [1, 2])
        assert client.say(Q("")) == [wire.message(b"I"), wire.IDLE]

    with closing(Client(bench.db.dsn)) as client:
        bench.race.explore([batch, bench.look], check, faults=["crash"])
    assert set(seen) == {(0, wire.IDLE), (1, wire.IDLE)}


def others(db):
    return db.execute(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
        "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    ).fetchone()[0]


def test_client_that_vanishes_at_any_point_leaves_nothing(race_db):
    race_db.execute("CREATE TABLE t (n int)")
    turns = [greeting(race_db.dsn), Q("BEGIN"), X(ONE), H, Q(COPY), data("2\n"), DONE, X(COPY), S]
    for end in itertools.accumulate(map(len, turns)):
        for cut in (end - 3, end):
            with open_socket(race_db.dsn) as sock:
                sock.sendall(turns[0][:cut])
                if cut >= len(turns[0]):
                    wait_until(lambda: sock.recv(9999).endswith(wire.IDLE))
                    sock.sendall(b"".join(turns)[len(turns[0]) : cut])
    wait_until(lambda: not race_db.proxy.links and not others(race_db))
    assert race_db.execute("TABLE t").fetchall() == []


def test_endless_result_ends_when_its_client_goes(race_db):
    with closing(Client(race_db.dsn)) as client:
        client.say(Q("SELECT repeat('x', 9999), generate_series(1, 1e12)"), "D")
    wait_until(lambda: not race_db.proxy.links and not others(race_db))


@pytest.mark.parametrize("goodbye", [wire.TERMINATE, b""], ids=["terminate", "close"])
def test_statement_runs_although_its_client_does_not_wait(goodbye, bench):
    def fire_and_forget():
        with closing(Client(bench.db.dsn)) as client:
            client.sock.sendall(Q(ONE) + goodbye)

    def check(run):
        assert bench.rows() == [1]

    bench.race.explore([fire_and_forget, bench.look], check)
    bench.race.burst([fire_and_forget, bench.look], check, rounds=2)


def test_client_that_leaves_in_a_transaction_frees_its_locks_in_a_race(bench):
    def leave():
        with closing(Client(bench.db.dsn)) as client:
            client.say(Q("BEGIN") + Q(ONE) + Q(COPY), "ZZ")

    def check(run):
        assert bench.rows() == [1]

    actors = [leave, lambda: play([Q(ONE)], bench.db.dsn)]
    assert bench.race.explore(actors, check).complete
    bench.race.burst(actors, check, rounds=2)


def test_backend_that_is_ended_says_why(bench):
    def scenario(dsn):
        with closing(Client(dsn)) as client:
            return codes(client.say(Q(f"{ONE}; SELECT pg_terminate_backend(pg_backend_pid())")))

    assert bench.same_everywhere(scenario) == (["57P01"], [])


def test_backend_that_is_ended_while_its_statement_is_held(bench):
    def victim():
        with closing(Client(bench.db.dsn)) as client:
            return codes(client.say(Q("SET application_name = victim") + Q(ONE), "ZZ"))

    def killer():
        ending = "pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        play([Q(f"SELECT {ending} WHERE application_name = 'victim'")], bench.db.dsn)

    seen = set()
    bench.race.explore([victim, killer], lambda run: seen.add((*run.results[0], *bench.rows())))
    assert seen == {(1,), ("57P01",)}


def test_cancel_request(bench):
    slow = "DO $$ BEGIN INSERT INTO t VALUES (1); PERFORM pg_sleep(30); END $$"
    sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    watcher = bench.db.connect()

    def scenario(dsn):
        with closing(Client(dsn)) as client:
            client.sock.sendall(Q(slow))
            wait_until(lambda: watcher.execute(sleeping).rowcount)
            with open_socket(dsn) as sock:
                sock.sendall(wire.message(b"", struct.pack("!i", wire.CANCEL_REQUEST) + client.key))
                assert sock.recv(1) == b""
            return codes(client.say(b""))

    assert bench.same_everywhere(scenario) == (["57014"], [])


def test_notification_reaches_an_idle_connection(race_db):
    with psycopg.connect(race_db.dsn, autocommit=True) as listener:
        listener.execute("LISTEN news")
        race_db.execute("NOTIFY news, 'hello'")
        assert [note.payload for note in listener.notifies(timeout=20, stop_after=1)] == ["hello"]


def test_statement_takes_effect_without_a_flush(race_db):
    with closing(Client(race_db.dsn)) as client:
        client.sock.sendall(X("SELECT pg_advisory_lock(7)"))
        wait_until(lambda: race_db.execute("SELECT FROM pg_locks WHERE objid = 7").rowcount)
