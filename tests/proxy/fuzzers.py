"""Each takes a seeded generator, tries one random input and asserts what must hold for all."""

import random
from contextlib import suppress
from itertools import pairwise

import psycopg

from pytest_publishrace.engine.search.schedule import parse
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.login import Login
from pytest_publishrace.postgres.proxy.requests import Batcher
from pytest_publishrace.postgres.proxy.session import Session
from pytest_publishrace.postgres.proxy.sql_text import statements_in
from pytest_publishrace.postgres.proxy.statements import LONGEST_SQL, Kind, shape_of
from pytest_publishrace.postgres.proxy.values import parameters_of
from tests.proxy.raw import DONE, FAIL, B, C, D, E, H, P, Q, S, X, data, play
from tests.proxy.test_statements import KNOWN

SQL = [
    *(f"INSERT INTO t VALUES ({n})" for n in (1, 2, 3)),
    *("INSERT INTO late VALUES (1)", "SELECT n FROM t ORDER BY n", "DELETE FROM t RETURNING 1"),
    *("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT s", "ROLLBACK TO s", "COMMIT AND CHAIN"),
    *("", "SELEC", "SELECT 1", "SELECT 1 / 0", "SHOW port", "LOCK late", "CALL twice()"),
    *("COPY late TO STDOUT", "NOTIFY c", "DO $$ BEGIN RAISE NOTICE ';'; END $$"),
]
_FROM_CLIENT = [S, S, H, DONE, FAIL, data("1\n"), B(b"1"), B(name="s"), D(), D("S"), E(), C("S")]
_FROM_CLIENT += [*map(Q, SQL), *map(P, SQL[:8]), Q("BEGIN; TABLE t; END"), Q("TABLE t; TABLE t")]
_FROM_SERVER = [wire.message(bytes([kind]), bytes(2)) for kind in wire.FROM_SERVER]
_FROM_SERVER += [wire.IDLE, wire.error("57014", ""), wire.message(b"C", b"BEGIN\0")] * 3
_QUOTING = ["'", "''", '"', "$$", "$a$", "--", "/*", "*/", "\\", "E'", "\n", "\r", " ", "x", ";"]


def _damaged(rng, raw):
    at = rng.randrange(len(raw) + 1)
    return raw[:at] + rng.randbytes(rng.randrange(3)) + raw[at + rng.randrange(3) :]


def _sometimes_damaged(rng, raw):
    return wire.message(raw[:1], _damaged(rng, raw[5:])) if rng.random() < 0.1 else raw


def _framed(rng, stream, cuts):
    framer = wire.Framer(wire.FROM_CLIENT, startup=True)
    edges = sorted([0, len(stream), *(rng.randrange(len(stream) + 1) for _ in range(cuts))])
    with suppress(wire.Refusal):
        return [raw for start, end in pairwise(edges) for raw in framer.feed(stream[start:end])]


def framer(rng):
    """Where the bytes are split makes no difference, to sound and to damaged streams."""
    messages = [wire.ASK_FOR_SSL] * rng.randrange(2) + [wire.startup(3 << 16, {b"user": b"u"})]
    messages += rng.choices(_FROM_CLIENT, k=rng.randrange(8))
    stream, cuts = b"".join(messages), rng.choice([1, 5, 400])
    assert _framed(rng, stream, cuts) == messages
    stream = _damaged(rng, stream)
    assert _framed(rng, stream, cuts) == _framed(rng, stream, 0)


def batcher(rng):
    """No message is lost, doubled or moved."""
    messages = [_sometimes_damaged(rng, raw) for raw in rng.choices(_FROM_CLIENT, k=20)]
    subject = Batcher()
    with suppress(wire.Refusal):
        requests = [request for raw in messages for request in subject.feed(raw)] + subject.drain()
        sent = b"".join(request.body + request.ending for request in requests)
        assert sent.replace(H, b"") == b"".join(messages).replace(H, b"")
        for request in requests:
            parameters_of(request)


def session(rng):
    """Whatever the two peers send, the worst that happens is a refusal."""
    subject = Session()
    subject.gate = rng.choice([None, lambda request: rng.random() < 0.7])
    moves = [
        lambda: subject.from_client(_sometimes_damaged(rng, rng.choice(_FROM_CLIENT))),
        lambda: subject.from_server(_sometimes_damaged(rng, rng.choice(_FROM_SERVER))),
        lambda: subject.parked and subject.start(rng.random() < 0.8),
        subject.advance,
        subject.deliver,
        lambda: subject.uncommitted and subject.commit(),
        lambda: subject.flight or (subject.roll_back(False), subject.refuse("no")),
    ]
    with suppress(wire.Refusal):
        for move in rng.choices(moves, [6, 9, 4, 4, 2, 1, 1], k=80):
            move()


def login(rng):
    with suppress(wire.Refusal):
        startup = wire.startup(3 << 16, {b"user": b"u", b"options": b""})
        subject = Login(Address("", 0, "u", "p", "d"), _damaged(rng, startup))
        subject.begin(rng.randbytes(rng.randrange(4)), b"d")
        first = subject.answer(wire.message(b"R", b"\0\0\0\x0aSCRAM-SHA-256\0\0"))
        challenge = _damaged(rng, b"\0\0\0\x0b" + first[first.index(b"r=") :] + b",s=AAAA,i=1")
        subject.answer(wire.message(b"R", challenge))


def schedule(rng):
    text = _damaged(rng, rng.choice([b"v1.2.a2b4a2.9f3c", b"v1.8.aCb9999h.0000.b1f.hffffffff"]))
    text = text.decode("latin-1")
    at = rng.randrange(len(text))
    text = text[:at] + text[at : at + 2] * rng.choice([1, 1, 2, 30, 30000]) + text[at + 2 :]
    try:
        parsed = parse(text)
    except PublishraceError:
        return
    assert parse(str(parsed)) == parsed


def repetitive_sql(rng):
    """Makes a regular expression that backtracks take too long."""
    sql = rng.choice([sql for known in KNOWN.values() for sql in known]) + " "
    at = rng.randrange(len(sql))
    piece = rng.choice([sql[at : at + rng.randrange(1, 12)], *_QUOTING, "1,", "a1", "$a"])
    sql = sql[:at] + piece * (7000 // len(piece)) + sql[at:] + "!"
    assert isinstance(shape_of(sql.encode()[:LONGEST_SQL]).kind, Kind)


def quoting(rng, connection):
    """Postgres finds the statements that we find, so none can hide in housekeeping."""

    def value():
        opening, closing = rng.choice(
            [
                ("'", "'"),
                ("E'", "'"),
                ('"', '"'),
                ("$a$", "$a$"),
                ("1/*", "*/"),
                ("x", ""),
                ("1--", "\r"),
            ]
        )
        return f"SET a.b = {opening}{''.join(rng.choices(_QUOTING, k=rng.randrange(4)))}{closing}"

    sql = f"{value()}; SELECT 7; {value()}".encode()
    try:
        cursor = connection.execute(sql)
    except psycopg.Error:
        return
    tags = [cursor.statusmessage]
    while cursor.nextset():
        tags.append(cursor.statusmessage)
    found = statements_in(sql)
    assert found is None or len(found) == len(tags), sql
    assert "SELECT 1" not in tags or shape_of(sql).kind is Kind.WORK, sql


def conversation(rng, bench):
    """A random client gets from a real server what it would get directly, held or not."""

    def turn():
        statements = rng.choices(SQL, k=rng.choice([1, 1, 2, 3]))
        if rng.random() < 0.15:
            rows = data(rng.choice(["4\n", "1\n", "x\n"])) + rng.choice([DONE, DONE, FAIL])
            copy = f"COPY {rng.choice(['t', 'late', 'nowhere'])} (n) FROM STDIN"
            return rng.choice([Q(copy) + rows, X(copy) + rows + S])
        if rng.random() < 0.5:
            return Q("; ".join(statements))
        limited = P(statements[0]) + B() + E(rows=1) + E()
        parts = [rng.choice([X(sql), X(sql), X(sql) + H, limited]) for sql in statements]
        return b"".join(parts) + S

    script = [turn() for _ in range(rng.randint(1, 4))]
    try:
        bench.same_everywhere(lambda dsn: play([*script, Q("ROLLBACK"), Q("TABLE late")], dsn))
    except AssertionError as failure:
        failure.add_note(f"The script: {script}")
        raise


def run(fuzzer, seeds, *arguments):
    for seed in seeds:
        try:
            fuzzer(random.Random(seed), *arguments)
        except Exception as failure:
            failure.add_note(f"{fuzzer.__name__} failed with seed {seed}")
            raise


OFFLINE = [framer, batcher, session, login, schedule, repetitive_sql]
