"""Large, malformed and too many: only the one connection suffers."""

import os
import resource
import socket
import tracemalloc
from contextlib import ExitStack, closing, contextmanager, suppress

import psycopg
import pytest

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.requests import MOST_NAMES, Batcher
from pytest_publishrace.postgres.proxy.wire import message
from tests.proxy.raw import B, Client, E, P, Q, S, X, codes, open_socket, play
from tests.servers.helpers import wait_until

MB = 10**6


@contextmanager
def memory_below(limit):
    """libpq's own buffers are not Python's, so this measures the proxy."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def test_large_result_streams_through_a_race(bench):
    with psycopg.connect(bench.db.dsn, autocommit=True) as connection:

        def read():
            rows = connection.execute(
                f"SELECT repeat('x', {MB // 10}) FROM generate_series(1, 500)"
            )
            return rows.rowcount

        def check(run):
            assert run.results[0] == 500

        bench.race.explore([bench.look, lambda: bench.look()], lambda run: None)  # imports
        with memory_below(15 * MB):
            bench.race.explore([read, bench.look], check)


def test_one_value_of_100_mb_passes_both_ways(race_db):
    value = b"x" * (100 * MB)
    with psycopg.connect(race_db.dsn) as connection, memory_below(450 * MB):
        result = connection.execute("SELECT %b::bytea", [value], binary=True).pgresult
    assert result.get_value(0, 0) == value


def test_message_past_the_limit_is_refused_by_its_header(race_db, monkeypatch):
    with closing(Client(race_db.dsn)) as client:
        [refusal] = client.say(b"Q" + (wire.LARGEST_MESSAGE + 1).to_bytes(4))
    assert "up to 256 MiB" in wire.error_fields(refusal)[1]
    monkeypatch.setattr(wire, "LARGEST_MESSAGE", 2**20)
    with closing(Client(race_db.dsn)) as client:
        assert codes(client.say(Q(f"SELECT repeat('x', {2**20})"))) == ["54000"]


def test_client_that_floods_a_held_connection_is_slowed_down(race_db):
    with closing(Client(race_db.dsn)) as client, race_db.proxy.borrowed(lambda *_: True):
        client.sock.setblocking(False)
        flood, sent = memoryview((X("SELECT $1", bytes(MB)) + S) * 60), 0
        while True:
            with suppress(BlockingIOError):
                sent += client.sock.send(flood[sent:])
            if not race_db.proxy.poll(0.05):
                break
        assert 4 * MB < sent < 40 * MB


def test_names_that_are_never_closed_are_not_kept_for_ever():
    batcher = Batcher()
    for number in range(MOST_NAMES + 1):
        batcher.feed(P("SHOW port", str(number)))
        batcher.feed(S)
    for name, is_known in ("0", False), ("1", True):
        [request] = [one for raw in (B(name=name), E(), S) for one in batcher.feed(raw)]
        assert (request.statement.sql == b"SHOW port") is is_known


@pytest.mark.parametrize(
    ("logged_in", "junk"),
    [
        (False, b"GET / HTTP/1.1\r\n\r\n"),
        (False, message(b"", b"\0\2\0\0\0")),
        (False, message(b"", b"\0\3\0\0user\0")),
        (True, b"Q\xff\xff\xff\xff"),
        (True, message(b"?")),
        (True, message(b"P", b"no end")),
        (True, message(b"P", b"\0\0\7\7")),
        (True, message(b"p", b"late\0")),
    ],
)
def test_malformed_bytes_close_that_connection_only(logged_in, junk, race_db):
    with closing(Client(race_db.dsn)) as neighbour, closing(Client(race_db.dsn, logged_in)) as bad:
        assert codes(bad.say(junk, until="!")) == ["08P01"]
        assert neighbour.say(Q(""))[-1] == wire.IDLE


def test_without_descriptors_a_client_is_told_so_and_the_proxy_recovers(race_db):
    proxy, limits = race_db.proxy, resource.getrlimit(resource.RLIMIT_NOFILE)
    with proxy.borrowed(), open_socket(race_db.dsn) as sock, ExitStack() as hoard:
        hoard.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (sock.fileno() + 20, limits[1]))
        with suppress(OSError):
            while True:
                hoard.callback(os.close, os.dup(sock.fileno()))
        while proxy.poll(0):  # ends only if the listener stops asking
            pass
        assert b"Too many open files" in sock.recv(999)
        assert proxy.failure
    assert play([], race_db.dsn)[-1] == wire.IDLE


def test_reset_before_the_accept_is_no_failure(race_db):
    with race_db.proxy.borrowed():
        with open_socket(race_db.dsn) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
        wait_until(lambda: not race_db.proxy.poll(0))
        assert (race_db.proxy.failure, race_db.proxy.links) == ("", {})
