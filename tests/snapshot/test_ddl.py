import pytest

from pytest_publishrace import errors
from tests.snapshot.dump import as_superuser, dump

SCHEMA = """
    CREATE TYPE mood AS ENUM ('ok');
    CREATE TABLE t (id serial PRIMARY KEY, name text, size int DEFAULT 1 CHECK (size > 0));
    CREATE INDEX by_name ON t (name);
    INSERT INTO t (name) VALUES ('a, "b"'), ('(c)');
    CREATE TABLE whole (k int) PARTITION BY LIST (k);
    CREATE TABLE one PARTITION OF whole FOR VALUES IN (1);
    CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER g BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f();
    CREATE VIEW v AS SELECT id FROM t WHERE id > 0;
    CREATE MATERIALIZED VIEW unfilled AS SELECT 1 n WITH NO DATA"""
UNDONE = [
    """CREATE TABLE IF NOT EXISTS n (id serial PRIMARY KEY, t int REFERENCES t, note text);
       INSERT INTO n (t) VALUES (1); COMMENT ON TABLE n IS 'new'""",
    """UPDATE t SET size = 2 WHERE id = 1; ALTER TABLE t ADD extra text NOT NULL DEFAULT 'x,)';
       COMMENT ON COLUMN t.extra IS 'new'; UPDATE t SET size = 3""",
    "ALTER TABLE t ALTER name SET NOT NULL, ALTER name SET DEFAULT 'x', ADD UNIQUE (name)",
    "CREATE INDEX CONCURRENTLY ON t (size)",
    "CREATE SCHEMA s; CREATE TABLE s.t (); CREATE SEQUENCE q; CREATE VIEW w AS TABLE t",
    "CREATE EXTENSION citext; CREATE STATISTICS st ON id, size FROM t",
    """CREATE TYPE e AS ENUM ('a'); CREATE TYPE c AS (e e);
       CREATE DOMAIN d AS int CHECK (VALUE > 0);
       CREATE TYPE r AS RANGE (subtype = float8); CREATE PROCEDURE p(c) LANGUAGE sql AS ''""",
    """CREATE TABLE two PARTITION OF whole FOR VALUES IN (2); INSERT INTO whole VALUES (1), (2);
       CREATE INDEX ON whole (k); ALTER TABLE whole ADD m int, ADD CHECK (k > 0), ADD UNIQUE (k);
       CREATE TRIGGER h AFTER INSERT ON whole FOR EACH ROW EXECUTE FUNCTION f()""",
    """CREATE RULE r AS ON DELETE TO t DO INSTEAD NOTHING; CREATE POLICY p ON t USING (true);
       COMMENT ON COLUMN t.name IS 'new'; COMMENT ON TYPE mood IS 'new'""",
    "REFRESH MATERIALIZED VIEW unfilled",
    """CREATE OR REPLACE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
       DROP TRIGGER g ON t; CREATE TRIGGER g BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f();
       CREATE OR REPLACE VIEW v AS SELECT id FROM t WHERE id > 0;
       CREATE TEMP TABLE IF NOT EXISTS scratch (id serial PRIMARY KEY); DELETE FROM t""",
]
REFUSED = {
    "DROP INDEX CONCURRENTLY by_name": "the relation public.by_name was dropped",
    "ALTER TABLE t DROP size": "size.* was dropped",
    "ALTER TABLE t RENAME name TO title": "the column t.name was dropped or renamed",
    "ALTER TABLE t ALTER size SET DEFAULT 2": "the default of t.size was changed",
    "ALTER TYPE mood ADD VALUE 'sad'": "the enum label mood.sad was added",
    "ALTER SEQUENCE t_id_seq INCREMENT 2": "t_id_seq was changed",
    "CREATE OR REPLACE VIEW v AS SELECT id FROM t": "v._RETURN was changed",
    "ALTER TABLE whole DETACH PARTITION one": "one.*whole was dropped",
}


def test_what_the_actors_create_is_dropped(app, admin, take, strategy):
    app.execute(SCHEMA)
    before, snapshot = dump(admin, ordered=False), take()
    for ddl in UNDONE * 2:
        app.execute(ddl)
        assert dump(admin, ordered=False) != before
        snapshot.changes()
        snapshot.restore()
        assert dump(admin, ordered=False) == before, ddl
    app.execute("DISCARD TEMP")


def test_other_ddl_is_an_error_each_time(app, take, strategy):
    for ddl, message in REFUSED.items():
        app.execute(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {SCHEMA}")
        snapshot = take()
        app.execute("UPDATE t SET name = 'z'")
        snapshot.restore()
        app.execute(ddl)
        for _ in range(2):
            with pytest.raises(errors.PublishraceError, match=message):
                snapshot.restore()
        snapshot.close()


@pytest.mark.parametrize("strategy", ["watched"], indirect=True)
def test_writes_are_seen_after_the_app_disabled_our_trigger(app, take, strategy):
    app.execute("CREATE TABLE t (n int)")
    snapshot = take()
    app.execute("ALTER TABLE t DISABLE TRIGGER USER")
    snapshot.restore()
    app.execute("INSERT INTO t VALUES (1)")
    snapshot.restore()
    assert app.execute("TABLE t").fetchall() == []


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["DELETE FROM t WHERE n < 9", "INSERT INTO t VALUES (0)", "VACUUM FULL t"], "rewritten"),
        (["ALTER TABLE t DISABLE TRIGGER USER; ALTER TABLE t ENABLE TRIGGER USER"], "disabled"),
    ],
)
def test_losing_track_of_a_large_table_is_an_error(app, take, steps, message):
    app.execute("CREATE TABLE t AS SELECT generate_series(1, 1000) n")
    snapshot = take()
    for step in steps:
        app.execute(step)
    for _ in range(2):
        with pytest.raises(errors.PublishraceError, match=f"public.t w.* {message}"):
            snapshot.restore()


@as_superuser
def test_running_out_of_column_numbers_is_not_blamed_on_the_app(app, take):
    app.execute(f"CREATE TABLE t ({', '.join(f'c{n} int' for n in range(1499))})")
    snapshot = take()
    app.execute("ALTER TABLE t ADD late int")
    snapshot.restore()
    app.execute("ALTER TABLE t ADD late int")
    with pytest.raises(errors.PublishraceError, match="limit of 1600"):
        snapshot.restore()


@as_superuser
def test_the_users_event_triggers_do_not_see_us(app, take, strategy):
    app.execute("""
        CREATE TABLE t AS SELECT 1 n;
        CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN IF tg_tag <> 'CREATE VIEW' THEN RAISE 'saw %', tg_tag; END IF; END $$;
        CREATE EVENT TRIGGER e ON ddl_command_start EXECUTE FUNCTION refuse()""")
    snapshot = take()
    for _ in range(20):
        app.execute("CREATE VIEW v AS SELECT 1; UPDATE t SET n = 2")
        snapshot.restore()
    snapshot.close()
    assert app.execute("SELECT n, to_regclass('v') FROM t").fetchall() == [(1, None)]
