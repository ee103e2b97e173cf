from datetime import timedelta

import pytest

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.clock import advance
from tests.snapshot.dump import as_superuser, dump

DAY = timedelta(days=1)
TYPES = """
    CREATE DOMAIN moment AS timestamptz NOT NULL; CREATE DOMAIN moments AS moment[];
    CREATE TYPE event AS (name text, at timestamp); CREATE TYPE span AS RANGE (subtype = timestamp);
    CREATE TYPE mood AS ENUM ('ok')"""
# A value in which OLD stands for a time that must move.
VALUES = [
    ("timestamp", "OLD"),
    ("timestamptz(3)", "OLD"),
    ("moment", "OLD"),
    ("moments", '{"OLD"}'),
    ("timestamp[]", '[0:1][2:3]={{"OLD",NULL},{infinity,"OLD"}}'),
    ("timestamptz[]", "{}"),
    ("timestamptz[]", None),
    ("tstzrange", '("OLD",infinity]'),
    ("tsrange", '(,"OLD")'),
    ("tsrange", "empty"),
    ("span[]", '{"[\\"OLD\\",)"}'),
    ("tsmultirange", '{["OLD",)}'),
    ("tstzmultirange", "{}"),
    ("event", '(100%,"OLD")'),
    ("event[]", '{"(a%s,\\"OLD\\")",NULL,"(,)"}'),
    ("event", None),
    ("date", "OLD"),
    ("daterange", '["OLD",)'),
    ("datemultirange[]", '{"{[\\"OLD\\",)}"}'),
    ("timestamp", "-infinity"),
    ("timestamp", "9999-12-31"),
    ("date", "0001-01-01"),
    ("mood[]", "{ok}"),
    ("interval", "1 hour"),
    ("jsonb", '"2030-03-31 12:00"'),
]


def days(conn, query):
    return [moment.day for (moment,) in conn.execute(query)]


def test_every_type_that_holds_a_time(app):
    app.execute(f"{TYPES}; SET TimeZone = 'UTC'")
    columns = ", ".join(f'"c%{n}" {name}' for n, (name, _) in enumerate(VALUES))
    app.execute(f'CREATE TABLE "a%s" ({columns})')

    def store(time):
        values = [value and value.replace("OLD", time) for _, value in VALUES]
        app.execute('TRUNCATE "a%s"')
        app.execute(f'INSERT INTO "a%%s" VALUES ({", ".join(["%s"] * len(values))})', values)

    store("2030-03-30 10:59:59.5")
    expected = dump(app)
    store("2030-03-31 12:00")
    app.execute("SET TimeZone = 'Europe/Berlin'")  # its clocks change on that day
    advance(app, timedelta(hours=25, milliseconds=500))
    app.execute("SET TimeZone = 'UTC'")
    assert dump(app) == expected


def test_a_date_loses_whole_days_only(app):
    app.execute("CREATE TABLE t AS SELECT date '2030-01-10' d")
    advance(app, timedelta(hours=23))
    assert days(app, "TABLE t") == [10]


def test_triggers_rules_and_row_security_are_passed_by(app, admin):
    app.execute("""
        CREATE TABLE t (at timestamp, ends timestamp GENERATED ALWAYS AS (at + '1 day') STORED);
        CREATE TABLE child () INHERITS (t);
        INSERT INTO t VALUES ('2030-01-10'); INSERT INTO child VALUES ('2030-01-20');
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
        CREATE TRIGGER a BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION refuse();
        CREATE TRIGGER b AFTER UPDATE ON t EXECUTE FUNCTION refuse();
        CREATE RULE r AS ON UPDATE TO child DO INSTEAD NOTHING;
        ALTER TABLE t ENABLE ALWAYS TRIGGER b,
            ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    definitions = dump(admin)["definitions"]
    advance(app, DAY)
    assert days(admin, "SELECT ends FROM t") == [10, 20]
    assert dump(admin)["definitions"] == definitions


@pytest.mark.parametrize(
    "key", ["UNIQUE (at)", "EXCLUDE USING gist (tsrange(at, at, '[]') WITH &&)"]
)
def test_rows_may_move_into_each_others_slots(app, key):
    app.execute(f"""
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamp, {key});
        CREATE TABLE child (t int REFERENCES t ON DELETE CASCADE);
        INSERT INTO t (at) VALUES ('2030-01-12'), ('2030-01-11'), ('2030-01-10');
        INSERT INTO child VALUES (1)""")
    advance(app, DAY)
    assert days(app, "SELECT at FROM t ORDER BY id") == [11, 10, 9]
    assert app.execute("TABLE child").fetchall() == [(1,)]


def test_rows_change_partition_and_foreign_keys_move_once(app, admin):
    app.execute("""
        CREATE TABLE t (at timestamp PRIMARY KEY) PARTITION BY RANGE (at);
        CREATE TABLE early PARTITION OF t FOR VALUES FROM ('2030-01-01') TO ('2030-01-10');
        CREATE TABLE late PARTITION OF t FOR VALUES FROM ('2030-01-10') TO ('2030-01-20');
        CREATE TABLE child (at timestamp REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO t VALUES ('2030-01-10'), ('2030-01-15'); INSERT INTO child TABLE t""")
    advance(app, DAY)
    assert days(app, "TABLE early") == [9]
    assert days(app, "TABLE t") == days(app, "TABLE child") == [9, 14]
    before = dump(admin)
    with pytest.raises(PublishraceError, match=r"9 days.* older: no partition of relation"):
        advance(app, 9 * DAY)
    assert dump(admin) == before


def test_what_another_transaction_has_locked_is_skipped(app, connect):
    app.execute("""
        CREATE TABLE t (id int PRIMARY KEY, at timestamp); CREATE TABLE child (t int REFERENCES t);
        INSERT INTO t SELECT generate_series(1, 3), '2030-01-10'; CREATE TABLE whole AS TABLE t""")
    frozen = connect()
    frozen.execute("BEGIN; UPDATE t SET id = 1 WHERE id = 1; INSERT INTO child VALUES (2)")
    frozen.execute("LOCK whole")
    advance(app, DAY)
    frozen.execute("COMMIT")
    assert days(app, "SELECT at FROM t ORDER BY id") == [10, 9, 9]
    assert days(app, "SELECT at FROM whole") == [10, 10, 10]


def test_a_restore_undoes_it(app, admin, take, strategy):
    app.execute("CREATE TABLE t AS SELECT now()")
    before, snapshot = dump(admin), take()
    advance(app, DAY)
    assert list(snapshot.changes()) == ["t"]
    snapshot.restore()
    assert dump(admin) == before


@as_superuser
@pytest.mark.parametrize(
    ("delta", "message"), [(60, "timedelta, not 60"), (-DAY, "back"), (timedelta.max, "range")]
)
def test_bad_arguments(app, delta, message):
    app.execute("CREATE TABLE t AS SELECT now()")
    with pytest.raises(PublishraceError, match=message):
        advance(app, delta)
