"""Pruning must reach every outcome that brute force reaches."""

import os
from functools import partial

import psycopg
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

SCHEMA = """
    CREATE TABLE a (id int PRIMARY KEY, n int);
    CREATE TABLE b (id int PRIMARY KEY, n int);
    CREATE TABLE mirrored (n int);
    CREATE TABLE child (parent int REFERENCES b ON DELETE CASCADE);
    CREATE TABLE late_child (parent int REFERENCES a DEFERRABLE INITIALLY DEFERRED);
    CREATE TABLE parted (k int, n int) PARTITION BY LIST (k);
    CREATE TABLE part PARTITION OF parted FOR VALUES IN (1);
    CREATE SEQUENCE ticket;
    CREATE VIEW a_view AS SELECT sum(n) AS n FROM a;
    CREATE FUNCTION read_b() RETURNS bigint LANGUAGE sql AS 'SELECT sum(n) FROM b';
    CREATE FUNCTION bump_a() RETURNS int LANGUAGE plpgsql AS
        'BEGIN UPDATE a SET n = n + 10 WHERE id = 1; RETURN 0; END';
    CREATE FUNCTION mirror() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN UPDATE b SET n = n * 3 WHERE id = 1; RETURN NEW; END';
    CREATE TRIGGER mirror AFTER INSERT ON mirrored FOR EACH ROW EXECUTE FUNCTION mirror();
    CREATE FUNCTION stable_b() RETURNS bigint STABLE LANGUAGE plpgsql AS
        'BEGIN RETURN (SELECT sum(n) FROM b); END';
    CREATE FUNCTION copy_b() RETURNS int LANGUAGE plpgsql AS 'DECLARE seen int := read_b();
        BEGIN UPDATE a SET n = n + seen WHERE id = 1; RETURN read_b(); END';
    INSERT INTO a VALUES (1, 1), (2, 1);
    INSERT INTO b VALUES (1, 1), (2, 1);
"""
TABLES = ["a", "b", "mirrored", "child", "late_child", "parted"]
DUMP = "SELECT " + ", ".join(
    f"(SELECT array_agg(t::text ORDER BY t)::text FROM {t} t)" for t in TABLES
)
READ_A, READ_B, DOUBLE_A, ADD_B = FAVOURITES = [
    "SELECT n FROM a_view",
    "SELECT read_b()",
    "UPDATE a SET n = n * 2 WHERE id = 1",
    "UPDATE b SET n = n + {seen} + 1 WHERE id = 1",
]
COPY_B, LATE_READ, ALL_OF_B, TWO_PARTS, TWO_COMMITS, TWO_CHECKS = WITH_AN_INSIDE = [
    "SELECT copy_b()",
    "UPDATE a SET n = CASE id WHEN 2 THEN stable_b() ELSE 5 END",
    "UPDATE b SET n = n * 2",
    "WITH x AS (UPDATE a SET n = 8 WHERE id = 1) UPDATE b SET n = 9 WHERE id = 2",
    "DO 'BEGIN UPDATE b SET n = 4 WHERE id = 1; COMMIT; UPDATE a SET n = 6 WHERE id = 1; END'",
    "INSERT INTO late_child VALUES (2), (1)",
]
STATEMENTS = [
    *FAVOURITES * 3,
    *WITH_AN_INSIDE,
    "SELECT bump_a()",
    "INSERT INTO mirrored VALUES ({seen})",
    "INSERT INTO a VALUES (3, {seen})",
    "INSERT INTO a VALUES (3, 5) ON CONFLICT DO NOTHING",
    "INSERT INTO a SELECT 4, 1 WHERE NOT EXISTS (SELECT FROM b WHERE n > 1)",
    "INSERT INTO child VALUES (2)",
    "INSERT INTO late_child VALUES (2)",
    "DELETE FROM a WHERE id = 2",
    "DELETE FROM b WHERE id = 2",
    "INSERT INTO part VALUES (1, 1)",
    "SELECT count(*) FROM parted",
    "SELECT count(*) FROM child",
    "SELECT nextval('ticket')",
    "SELECT n FROM a WHERE id = 1 FOR UPDATE",
    "SELECT id FROM a ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED",
    "SELECT n FROM b WHERE id = 1 FOR SHARE NOWAIT",
    "SELECT pg_try_advisory_xact_lock(1)::int",
    "SELECT 0 FROM pg_advisory_xact_lock(1)",
    "SELECT 1",
    "SELECT 1 / (n - 1) FROM b WHERE id = 1",
    "INSERT INTO b VALUES (nextval('ticket') + 1, 0)",
    "DO 'BEGIN UPDATE a SET n = n + 3 WHERE id = 2; COMMIT; END'",
    "LOCK TABLE b IN SHARE MODE",
    "SAVEPOINT s; UPDATE b SET n = 7 WHERE id = 1 AND n = 1; ROLLBACK TO s",
]
LEVELS = [None, None, "READ COMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]


def scripts(most):
    statements = st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=most)
    return st.tuples(st.sampled_from(LEVELS), statements.map(tuple))


programs = st.one_of(
    st.lists(scripts(3), min_size=2, max_size=2),
    scripts(3).map(lambda script: [script] * 2),
    scripts(1).map(lambda script: [script] * 3),
    st.tuples(scripts(1), scripts(1)).map(lambda two: [two[0], two[0], two[1]]),
)


def attempt(conn, sql, level):
    """In a transaction, an INSERT has a savepoint around it, as get-or-create does."""
    if not level or not sql.startswith("INSERT"):
        return conn.execute(sql, prepare=len(sql) % 2 == 0 and ";" not in sql)
    try:
        with conn.transaction():
            return conn.execute(sql)
    except psycopg.IntegrityError:
        return conn.execute("SELECT -1")


def perform(pool, level, statements):
    answers, seen = [], 0
    with pool.connection() as conn:
        try:
            if level:
                conn.execute(f"BEGIN ISOLATION LEVEL {level}")
            for statement in statements:
                cursor = attempt(conn, statement.format(seen=seen), level)
                row = cursor.fetchone() if cursor.description else [cursor.rowcount]
                seen = max(row[0], 0) if row else 0
                answers.append(seen)
            if level:
                conn.execute("COMMIT")
        except psycopg.Error as error:
            conn.rollback()
            answers.append(error.sqlstate)
    return repr((level, statements, answers))


@pytest.mark.timeout(0 if "EXAMPLES" in os.environ else 180)
def test_pruning_loses_no_outcome(race, race_db, open_pool):
    race_db.execute(SCHEMA)
    pool = open_pool(autocommit=True)
    saved = []

    def outcomes(program, prune):
        found = set()

        def note(run):
            found.add((*sorted(run.results), race_db.execute(DUMP).fetchone()))

        actors = [partial(perform, pool, *script) for script in program]
        report = race.explore(actors, check=note, prune=prune, budget=100_000)
        assert report.complete
        if prune:
            assert "not pruned" not in report.summary
        return found, report.schedules

    @settings(
        max_examples=int(os.environ.get("EXAMPLES", 12)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs)
    @example([("REPEATABLE READ", (READ_A, READ_B)), (None, (ADD_B, READ_A, ADD_B))])
    @example([(None, (READ_A, ADD_B, READ_A)), (None, ("SELECT bump_a()", READ_B))])
    @example([(None, (READ_A, READ_A)), (None, (STATEMENTS[-3], STATEMENTS[-3]))])
    @example([(None, (COPY_B,)), (None, (ADD_B,))])
    @example([(None, (LATE_READ,)), (None, (ADD_B,))])
    @example([(None, (TWO_PARTS,)), (None, (ALL_OF_B,))])
    @example([(None, (TWO_COMMITS,)), (None, (READ_B, READ_A))])
    @example([(None, (TWO_CHECKS,)), (None, ("DELETE FROM a WHERE id = 2",))])
    def compare(program):
        (pruned, few), (brute, many) = outcomes(program, True), outcomes(program, False)
        assert pruned == brute
        saved.append(many - few)

    compare()
    assert sum(saved) > 0
