"""Every reply, byte for byte, is what a direct connection gets."""

from functools import partial

import pytest

from tests.proxy.raw import DONE, FAIL, B, C, D, E, H, P, Q, S, X, codes, data, play

ONE, TWO, THREE = (f"INSERT INTO t VALUES ({n})" for n in (1, 2, 3))
CLASH = "INSERT INTO late VALUES (1), (1)"
COPY = "COPY t (n) FROM STDIN"
PADDING = f"SELECT '{'x' * 9000}'"
BLOCK = "25001"

# name: (script, the errors that it provokes, the rows that it leaves)
SCRIPTS = {
    "simple": ([Q(f"{ONE} RETURNING *"), Q(ONE), Q("SELEC"), Q(TWO)], ["23505", "42601"], [1, 2]),
    "empty": ([Q(" ;"), Q("-- ping"), X("") + S, S, H + S, Q(f";{ONE};;")], [], [1]),
    "several": ([Q(f"{ONE}; TABLE t; {TWO}"), Q(f"{THREE}; {ONE}")], ["23505"], [1, 2]),
    "whole transaction": (
        [Q(f"BEGIN; {ONE}; COMMIT; -- done"), Q(f"BEGIN; {TWO}; {ONE}; END"), Q("ROLLBACK")],
        ["23505"],
        [1],
    ),
    "whole transaction that cannot commit": (
        [Q(f"BEGIN; {CLASH}; COMMIT"), Q("BEGIN; SELEC; COMMIT")],
        ["23505", "42601"],
        [],
    ),
    "commit inside": ([Q(f"{ONE}; COMMIT; {TWO}; {ONE}")], ["23505"], [1]),
    "commit far inside": ([Q(f"{ONE}; {PADDING}; COMMIT; {TWO}; {ONE}")], ["23505"], [1]),
    "begin inside": ([Q(f"{ONE}; BEGIN; {TWO}"), Q("ROLLBACK")], [], []),
    "savepoint outside a block": ([Q(f"{ONE}; SAVEPOINT s")], ["25P01"], []),
    "lock outside a block": ([Q("LOCK t"), Q(f"LOCK t; {ONE}")], ["25P01"], [1]),
    "not in a block": (
        [
            Q("CREATE INDEX CONCURRENTLY i ON t (note)"),
            X("DROP INDEX CONCURRENTLY i") + S,
            Q("VACUUM t"),
            Q(f"{ONE}; VACUUM t"),
        ],
        [BLOCK],
        [],
    ),
    "call that commits": ([Q("CALL twice()"), X("CALL twice()") + S], [], [1, 2, 3, 4]),
    "deferred": (
        [Q(CLASH), X(CLASH) + S, Q(f"{ONE}; {CLASH}"), Q("INSERT INTO late VALUES (7)")],
        ["23505"] * 3,
        [-7],
    ),
    "notify": (
        [Q("LISTEN c"), Q(f"{ONE}; NOTIFY c, 'a'"), Q("SELECT pg_notify('c', 'b')")],
        [],
        [1],
    ),
    "setting": ([Q("SELECT set_config('application_name', 'x', false)")], [], []),
    "prepared": (
        [
            (P("INSERT INTO t VALUES ($1)", "s") + D("Ss") + H, "n"),
            B(b"1", name="s") + E() + S,
            Q("EXECUTE s (2)"),
            C("Ss") + B(b"3", name="s") + E() + S,
        ],
        ["26000"],
        [1, 2],
    ),
    "unnamed statement lasts": (
        [
            Q("BEGIN"),
            P("INSERT INTO t VALUES ($1)") + S,
            B(b"1") + E() + S,
            B(b"2") + E() + S,
            Q("END"),
        ],
        [],
        [1, 2],
    ),
    "row limits": (
        [
            (P(f"{ONE}, (2), (3) RETURNING n") + B(portal="p") + E("p", 1) + H, "s"),
            (E("p", 1) + H, "s"),
            E("p", 5) + S,
            E("p") + S,
        ],
        ["34000"],
        [1, 2, 3],
    ),
    "cursor": (
        [Q("DECLARE c BINARY CURSOR WITH HOLD FOR SELECT 7"), Q("FETCH c"), E("c") + S],
        [],
        [],
    ),
    "pipeline": ([X(ONE) + X(TWO) + X("SHOW port") + S], [], [1, 2]),
    "pipeline with an error": (
        [(X(ONE) + X(ONE) + X(TWO) + Q(TWO) + S + X(THREE) + S, "ZZ")],
        ["23505"],
        [3],
    ),
    "error before the sync": (
        [(X(ONE) + X("SELEC") + H, "E"), (X(TWO) + Q(TWO) + H + S + X(THREE) + H, "ZC"), S],
        ["42601"],
        [3],
    ),
    "savepoint in a pipeline": (
        [X("BEGIN") + X("SAVEPOINT s") + X(ONE) + X("ROLLBACK TO s") + X(TWO) + S, Q("COMMIT")],
        [],
        [2],
    ),
    "query after a parse": ([P("SELECT 2") + Q(TWO)], [], [2]),
    "copy": (
        [(Q(COPY), "G"), data("1\n") + S + H + data("2\n") + DONE, Q("COPY t TO STDOUT")],
        [],
        [1, 2],
    ),
    "copy among statements": (
        [(Q(f"{ONE}; {COPY}; {COPY}"), "G"), (data("2\n") + DONE, "G"), data("3\n") + DONE],
        [],
        [1, 2, 3],
    ),
    "copy extended": (
        [(X(COPY) + S + S, "G"), data("1\n") + DONE + S, X("COPY t TO STDOUT") + S],
        [],
        [1],
    ),
    "copy without waiting": (
        [
            Q(COPY) + data("1\n") + DONE,
            X(COPY) + S + data("2\n") + DONE + S,
            Q("COPY nowhere FROM STDIN") + data("3\n") + DONE,
        ],
        ["42P01"],
        [1, 2],
    ),
    "copy of bad data": (
        [(Q(COPY), "G"), data("x\n") + DONE, (X(COPY) + S, "G"), data("x\n") + DONE + S, Q(ONE)],
        ["22P02"] * 2,
        [1],
    ),
    "copy abandoned": (
        [(Q(COPY), "G"), data("1\n") + FAIL, (X(COPY) + S, "G"), FAIL + S, Q(TWO)],
        ["57014"] * 2,
        [2],
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_replies_are_those_of_a_direct_connection(name, bench):
    script, errors, rows = SCRIPTS[name]
    replies, left = bench.same_everywhere(partial(play, script))
    assert (codes(replies), left) == (errors, rows)
