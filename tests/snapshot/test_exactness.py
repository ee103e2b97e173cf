"""Each case is a schema and some writes. All go into one database, and are undone in turn."""

import pytest

from tests.snapshot.dump import as_superuser, dump

CASES = {
    "awkward names": (
        """CREATE SCHEMA "a %s 'b"; CREATE TABLE "a %s 'b"."T{}""\\;" (
            "x%" serial, t text, r text, "size" int, gone int, "OID" text, "sélect" text);
        INSERT INTO "a %s 'b"."T{}""\\;" (t, r, "sélect")
        VALUES ('100%', E'it''s \\\\ "q", (x)', '✓'), ('', NULL, 'NULL')""",
        """UPDATE "a %s 'b"."T{}""\\;" SET t = 'new';
        INSERT INTO "a %s 'b"."T{}""\\;" (t) SELECT 1""",
    ),
    "foreign keys": (
        """CREATE TABLE hen (id int PRIMARY KEY, egg int);
        CREATE TABLE egg (id int PRIMARY KEY, hen int NOT NULL REFERENCES hen ON DELETE CASCADE);
        ALTER TABLE hen ADD CONSTRAINT laid FOREIGN KEY (egg) REFERENCES egg INITIALLY DEFERRED;
        COMMENT ON CONSTRAINT laid ON hen IS 'kept';
        CREATE TABLE nest (hen int REFERENCES hen ON DELETE RESTRICT);
        INSERT INTO hen VALUES (1, 1), (2, 2); INSERT INTO egg VALUES (1, 1), (2, 2);
        INSERT INTO nest VALUES (2)""",
        "DELETE FROM hen WHERE id = 1",
    ),
    "triggers and rules": (
        """CREATE TABLE audit (what text); CREATE TABLE audited (n int);
        INSERT INTO audited VALUES (1);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.audit VALUES (TG_NAME); NEW.n = 9; RETURN NEW; END';
        CREATE TRIGGER a BEFORE INSERT OR UPDATE ON audited FOR EACH ROW EXECUTE FUNCTION note();
        CREATE TRIGGER b AFTER DELETE OR TRUNCATE ON audited EXECUTE FUNCTION note();
        CREATE TRIGGER c BEFORE INSERT ON audited FOR EACH ROW EXECUTE FUNCTION note();
        CREATE TRIGGER d BEFORE INSERT ON audited FOR EACH ROW EXECUTE FUNCTION note();
        CREATE RULE keep AS ON DELETE TO audited DO INSTEAD NOTHING;
        CREATE RULE keep_too AS ON DELETE TO audited DO INSTEAD NOTHING;
        ALTER TABLE audited ENABLE ALWAYS TRIGGER c, ENABLE REPLICA TRIGGER d,
            ENABLE ALWAYS RULE keep_too""",
        "UPDATE audited SET n = 2",
    ),
    "identity, generated and dropped columns": (
        """CREATE TABLE made (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, old int,
            twice int GENERATED ALWAYS AS (n * 2) STORED, n int);
        INSERT INTO made (n) VALUES (1), (2); ALTER TABLE made DROP old, ADD late int DEFAULT 7""",
        "UPDATE made SET n = 5 WHERE id = 1; INSERT INTO made (n) VALUES (3)",
    ),
    "partitions": (
        """CREATE TABLE whole (k int PRIMARY KEY, v text) PARTITION BY RANGE (k);
        CREATE TABLE low PARTITION OF whole FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (v text, k int NOT NULL); ALTER TABLE whole ATTACH PARTITION high DEFAULT;
        CREATE TABLE fan (k int REFERENCES whole);
        INSERT INTO whole VALUES (1, 'a'), (2, 'b'), (20, 'c'); INSERT INTO fan VALUES (2)""",
        "UPDATE whole SET k = 11 WHERE k = 1",
    ),
    "inheritance": (
        """CREATE TABLE parent (n int); CREATE TABLE child (m int) INHERITS (parent);
        INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2, 2)""",
        "UPDATE parent SET n = 3 WHERE n = 2",
    ),
    "duplicates without equality": (
        """CREATE UNLOGGED TABLE bag (j json, p point);
        INSERT INTO bag SELECT '{"b":  1, "b": 2}', '(0.1,2)' FROM generate_series(1, 3)""",
        "DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag)",
    ),
    "types": (
        """CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok');
        CREATE TYPE pair AS (a int, b text); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE TABLE typed (c citext, m mood[], p pair, d positive, f float8, i interval, b bytea,
            a int[], j jsonb, t timestamptz, n numeric, x xml, cash money, r regclass, big text);
        INSERT INTO typed VALUES ('Aa', '{ok}', (NULL, NULL), 1, 0.1::float8 + 0.2::float8,
            '-1 day 2 hours', '\\x00ff', '[2:3]={1,NULL}', 'null', '2020-03-04 05:06:07.8+05:30',
            1.500, 'a<b/>', 1.5, 'typed', repeat('x', 9000))""",
        """SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard;
        SET extra_float_digits = -3; UPDATE typed SET d = 2; RESET ALL""",
    ),
    "functions that rely on the search path": (
        """CREATE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower($1)';
        CREATE FUNCTION slug(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN fold($1); END';
        CREATE TABLE line (name text CHECK (slug(name) <> '')); INSERT INTO line VALUES ('A')""",
        "UPDATE line SET name = 'B'",
    ),
    "a table with the name of our alias": (
        "CREATE TABLE size (large int, t int); INSERT INTO size VALUES (1, 2)",
        "DELETE FROM size",
    ),
    "no columns": (
        "CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES",
        "DELETE FROM bare",
    ),
    "rows that break a NOT VALID check": (
        """CREATE TABLE legacy (n int); INSERT INTO legacy VALUES (-1);
        ALTER TABLE legacy ADD CHECK (n > 0) NOT VALID""",
        "UPDATE legacy SET n = 1",
    ),
    "row security": (
        """CREATE TABLE secret (n int); INSERT INTO secret VALUES (1), (2);
        ALTER TABLE secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY low ON secret USING (n < 2)""",
        "DELETE FROM secret",
    ),
    "truncate": (
        "CREATE TABLE wiped (id serial PRIMARY KEY); INSERT INTO wiped DEFAULT VALUES",
        """INSERT INTO wiped DEFAULT VALUES; TRUNCATE wiped RESTART IDENTITY;
        INSERT INTO wiped VALUES (1), (5)""",
    ),
    "sequences": (
        "CREATE SEQUENCE unused START 5; CREATE SEQUENCE moved; CREATE SEQUENCE spent",
        """SELECT nextval('unused'), setval('moved', 50, false);
        BEGIN; SELECT nextval('spent'); ABORT""",
    ),
    "savepoints and upserts": (
        """CREATE TABLE upserted (k int PRIMARY KEY, n int);
        INSERT INTO upserted VALUES (1, 0), (2, 0)""",
        """BEGIN; SAVEPOINT s; DELETE FROM upserted; ROLLBACK TO s;
        INSERT INTO upserted VALUES (1, 1), (3, 1) ON CONFLICT (k) DO UPDATE SET n = 1;
        UPDATE upserted SET n = 2 WHERE k <> 2; COMMIT""",
    ),
    "large objects": (
        "SELECT lo_from_bytea(90001, 'kept'), lo_from_bytea(90002, 'a'), lo_from_bytea(90003, 'b')",
        "SELECT lo_put(90002, 0, 'longer'), lo_unlink(90003), lo_create(90004)",
    ),
}


def undoes(writes, app, admin, snapshot, before, strategy):
    ordered = strategy != "logged"
    for _ in range(2):
        app.execute(writes)
        assert dump(admin, ordered=ordered) != before
        snapshot.changes()
        snapshot.restore()
        assert dump(admin, ordered=ordered) == before
        assert snapshot.changes() == {}


def test_every_case_in_one_database(app, admin, take, strategy):
    for schema, _ in CASES.values():
        app.execute(schema)
    before, with_helpers = dump(admin, ordered=strategy != "logged"), dump(admin, ordered=False)
    snapshot = take()
    for _, writes in CASES.values():
        undoes(writes, app, admin, snapshot, before, strategy)
    snapshot.close()
    assert dump(admin, ordered=False, helpers=True) == with_helpers


@as_superuser
def test_every_case_alone(app, admin, take, strategy):
    for schema, writes in CASES.values():
        app.execute(schema)
        before, snapshot = dump(admin, ordered=strategy != "logged"), take()
        undoes(writes, app, admin, snapshot, before, strategy)
        snapshot.close()


def test_copy(app, admin, take, strategy):
    app.execute("CREATE TABLE t (n int); INSERT INTO t VALUES (1)")
    snapshot = take()
    with app.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write("2\n3\n")
    snapshot.restore()
    assert app.execute("TABLE t").fetchall() == [(1,)]


def test_numbers_cached_by_a_session_are_dropped(app, take):
    app.execute("CREATE SEQUENCE s CACHE 20; SELECT nextval('s')")
    snapshot = take()
    seen = set()
    for _ in range(3):
        seen.add(app.execute("SELECT nextval('s'), nextval('s')").fetchone())
        snapshot.restore()
    assert len(seen) == 1


@as_superuser
@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_a_stale_materialized_view_is_stale_again(app, admin, take, strategy, how):
    app.execute("""
        CREATE TABLE t (n int); INSERT INTO t VALUES (1);
        CREATE MATERIALIZED VIEW v AS TABLE t; CREATE UNIQUE INDEX ON v (n);
        INSERT INTO t VALUES (2)""")
    before = dump(admin)
    undoes(f"REFRESH MATERIALIZED VIEW {how} v", app, admin, take(), before, strategy)


@as_superuser
def test_an_app_with_another_role_and_as_a_replica(app, admin, take, strategy):
    app.execute("CREATE TABLE t (n int); INSERT INTO t VALUES (1); GRANT ALL ON t TO pg_monitor")
    before, snapshot = dump(admin), take()
    app.execute("SET session_replication_role = replica; SET ROLE pg_monitor; SET search_path = ''")
    undoes("UPDATE public.t SET n = 2", app, admin, snapshot, before, strategy)


def test_nested_snapshots(app, take, strategy):
    app.execute("CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES")
    outer = take()
    for _ in range(2):
        app.execute("UPDATE t SET id = DEFAULT; CREATE TABLE u AS SELECT 1")
        inner = take()
        for _ in range(3):
            app.execute("DELETE FROM t; INSERT INTO t DEFAULT VALUES; DELETE FROM u")
            inner.restore()
            assert app.execute("SELECT * FROM t, u", prepare=False).fetchall() == [(2, 1)]
        inner.close()
        outer.restore()
        assert app.execute("SELECT id, to_regclass('u') FROM t").fetchall() == [(1, None)]
