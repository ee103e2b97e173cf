import pytest
from asyncpg import introspection

from pytest_publishrace.postgres.proxy.sql_text import statements_in
from pytest_publishrace.postgres.proxy.statements import LONGEST_SQL, Hold, Kind, hold_of, shape_of

KNOWN = {
    Kind.SESSION: [
        "",
        ";",
        "-- ping",
        "DEALLOCATE ALL",
        "DEALLOCATE _pg3_0",
        "select pg_catalog.version()",
        "select current_schema()",
        "select version();",
        "show transaction isolation level",
        "SET extra_float_digits = 3",
        "SET application_name = 'a; b -- c'",
        "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "SET client_min_messages TO 'warning'; SET intervalstyle = iso_8601",
        "SELECT set_config('TimeZone', 'UTC', false)",
        "SELECT set_config('TimeZone', $1, false)",
        "\n SELECT\n current_setting('jit') AS cur,\n set_config('jit', 'off', false) AS new\n",
        "\n SELECT\n set_config('jit', $1, false)\n",
        introspection.INTRO_LOOKUP_TYPES,
        introspection.TYPE_BY_NAME,
        "SELECT oid, typarray FROM pg_type WHERE typname = 'hstore'",
        "SELECT t.oid, typarray\nFROM pg_type t JOIN pg_namespace ns\n"
        " ON typnamespace = ns.oid\nWHERE typname = 'hstore';\n",
        "SELECT typname AS name, oid, typarray AS array_oid, oid::regtype::text AS regtype\n"
        "FROM pg_type t\nWHERE t.oid = to_regtype($1)\nORDER BY t.oid\n",
        "SELECT t.oid, t.typname FROM pg_type as t WHERE t.typname IN ('int2', 'int4')",
        "SELECT t.oid, t.typname, t.typelem, r.rngsubtype FROM pg_type as t "
        "LEFT JOIN pg_range as r ON oid = rngtypid WHERE t.typelem IN (16, 17)",
    ],
    Kind.BEGIN: [
        "begin",
        "BEGIN;",
        "BEGIN ISOLATION LEVEL SERIALIZABLE, READ ONLY",
        "BEGIN TRANSACTION ISOLATION LEVEL repeatable read;",
        "START TRANSACTION; SET LOCAL lock_timeout = 5",
    ],
    Kind.END: ["COMMIT;", "rollback", "END WORK", "COMMIT /*application:shop*/"],
    Kind.RESET: [
        "DISCARD ALL",
        "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;",
    ],
    Kind.PING: ["SELECT 1", "/* ping */ select 1;", "SELECT 1+1 AS result"],
    Kind.WORK: [
        "SET a.b = $$--$$; DELETE FROM t",
        "SET a.b = $x$ $$ /* $x$; DELETE FROM t; SET a.b = $$*/$$",
        'SET a.b = "--"; DELETE FROM t',
        r"SET a.b = E'\'--'; DELETE FROM t",
        "SET a.b = 1 -- '\r; DELETE FROM t",
        "SET a.b = 1 /* /* */ ' */; DELETE FROM t --'",
        "SET a.b = x$$; DELETE FROM t; SET a.b = x$$",
        "SET a.b = '';" + " " * LONGEST_SQL + "DELETE FROM t",
        "SET CONSTRAINTS ALL IMMEDIATE",
        "SET/**/  CONSTRAINTS ALL IMMEDIATE",
        "SET TRANSACTION SNAPSHOT '0-1'",
        "SELECT 1 FROM t",
        "SELECT 1 FROM pg_type WHERE typname = 'mood'",
        "SELECT n FROM t UNION SELECT typarray FROM pg_type WHERE oid = 1",
        "SELECT set_config('timezone', zone, false) FROM t",
        "SELECT set_config('app.tenant', '7', true)",
        "BEGIN; DELETE FROM t; COMMIT",
        "COMMIT; BEGIN",
        "COMMIT AND CHAIN",
        "COMMIT PREPARED 'x'",
        "ROLLBACK TO s",
        "LISTEN news",
    ],
}


@pytest.mark.parametrize("kind", KNOWN)
def test_kinds(kind):
    wrong = [sql for sql in KNOWN[kind] if shape_of(sql.encode()[:LONGEST_SQL]).kind is not kind]
    assert wrong == []


def test_signature_ignores_values_and_comments_but_not_names():
    def signature(sql):
        return shape_of(sql).signature

    one = signature(b"SELECT n FROM t WHERE a = 'x' AND n IN (1, 2) /* trace=ab */")
    assert one == signature(b"SELECT n FROM t WHERE a = 'it''s' AND n IN (3) /* trace=cd */;")
    assert one != signature(b"SELECT n FROM u WHERE a = 'x' AND n IN (1, 2)")


def test_string_that_cannot_be_read_for_certain_is_not_rewritten():
    sql = rb"INSERT INTO t VALUES (1, 'a\'); COMMIT; --')"
    assert statements_in(sql) is None
    assert hold_of(sql) is Hold.NOT
    assert hold_of(b"SELECT 1;" * 200_000) is Hold.NOT
