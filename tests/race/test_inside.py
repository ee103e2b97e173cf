"""Steps inside a statement, and the fault "lock_timeout"."""

import secrets
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import psycopg
import pytest

from pytest_publishrace import RaceFound, SerialFailure
from pytest_publishrace.engine.api import Race
from pytest_publishrace.postgres.database import RaceDb

ACCOUNTS = """
    CREATE TABLE accounts (id int PRIMARY KEY, n int);
    INSERT INTO accounts SELECT generate_series(1, 2), 0;
"""
BUMP = "UPDATE accounts SET n = n + 1 WHERE id = {}"
TRANSFER = f"""CREATE FUNCTION transfer(x int, y int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    {{}}
    {BUMP.format("x")};
    {BUMP.format("y")};
{{}} END $$"""
IN_ORDER = "SELECT FROM accounts ORDER BY id FOR UPDATE"
BOOK = "INSERT INTO seats SELECT 1 WHERE NOT EXISTS (SELECT FROM seats)"


@pytest.fixture(autouse=True)
def no_spare_runs(monkeypatch):
    monkeypatch.setattr("pytest_publishrace.engine.budget.SPARE_STEPS", 0)


@pytest.fixture
def sending(race_db, open_pool):
    race_db.execute(ACCOUNTS)
    pool = open_pool(2, autocommit=True)

    def send(statements):
        with pool.connection() as conn:
            for statement in statements:
                conn.execute(statement)

    return lambda *statements: partial(send, statements)


def anything(run):
    pass


def found(race, actors, check=anything, **options):
    """The failure, which has also been replayed."""
    with pytest.raises(RaceFound) as first:
        race.explore(actors, check, **options)
    assert first.type is RaceFound
    with pytest.raises(RaceFound) as again:
        race.replay(first.value.schedule, actors, check)
    assert again.value.schedule == first.value.schedule
    assert again.value.report.schedules == 1
    return first.value


def test_a_deadlock_inside_a_function_says_where_it_was_held(race, race_db, sending):
    race_db.execute(TRANSFER.format("", ""))
    failure = found(race, [sending("SELECT transfer(1, 2)"), sending("SELECT transfer(2, 1)")])
    assert "deadlock" in str(failure)
    assert failure.schedule.startswith("v2.")
    place = "held after writing row 1 of accounts in transfer(integer,integer), line 3"
    assert place in [step.outcome for step in failure.run.steps]


@pytest.mark.parametrize(
    "fix",
    [
        (IN_ORDER.replace("SELECT", "PERFORM") + ";", ""),
        pytest.param(("", "EXCEPTION WHEN deadlock_detected THEN NULL;"), marks=pytest.mark.slow),
    ],
)
def test_a_function_that_is_safe_passes(race, race_db, sending, fix):
    race_db.execute(TRANSFER.format(*fix))
    quick = "SET deadlock_timeout = 50"
    actors = [sending(quick, f"SELECT transfer({ids})") for ids in ("1, 2", "2, 1")]
    assert race.explore(actors, anything).complete


@pytest.mark.parametrize(
    "sql",
    [
        "DO $$ BEGIN {0}; {1}; END $$",
        "{0}; {1}",
        "WITH second AS ({1}) {0}",
        "INSERT INTO moves VALUES ({x}, {y})",
    ],
)
def test_two_writes_of_one_statement_deadlock(race, race_db, sending, sql):
    race_db.execute(f"""
        CREATE TABLE moves (x int, y int);
        CREATE FUNCTION apply() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN {BUMP.format("NEW.x")}; {BUMP.format("NEW.y")}; RETURN NULL; END';
        CREATE TRIGGER apply AFTER INSERT ON moves FOR EACH ROW EXECUTE FUNCTION apply()""")
    texts = [sql.format(BUMP.format(x), BUMP.format(y), x=x, y=y) for x, y in ((1, 2), (2, 1))]
    assert "deadlock" in str(found(race, list(map(sending, texts))))


@pytest.mark.parametrize(
    ("when", "statements"),
    [
        ("", ["INSERT INTO receipts VALUES ({}), ({})"]),
        ("INITIALLY DEFERRED", ["INSERT INTO receipts VALUES ({}), ({})"]),
        (
            "INITIALLY DEFERRED",
            [
                "BEGIN",
                "INSERT INTO receipts VALUES ({0})",
                "INSERT INTO receipts VALUES ({1})",
                "END",
            ],
        ),
    ],
)
def test_foreign_key_checks_lock_in_the_order_of_the_rows(race, race_db, sending, when, statements):
    race_db.execute(f"CREATE TABLE receipts (account int REFERENCES accounts {when})")

    def actors(*ids):
        return [sending(*(sql.format(*ids) for sql in statements)), sending(IN_ORDER)]

    assert "deadlock" in str(found(race, actors(2, 1)))
    assert race.explore(actors(1, 2), anything).complete


@pytest.mark.parametrize("sql", ["CALL book()", f"BEGIN; SAVEPOINT s; {BOOK}; RELEASE s; COMMIT"])
def test_a_commit_inside_a_statement_is_ordered(race, race_db, sending, sql):
    race_db.execute("CREATE TABLE seats (n int)")
    race_db.execute(f"CREATE PROCEDURE book() LANGUAGE plpgsql AS $$ BEGIN {BOOK}; COMMIT; END $$")
    found(race, [sending(sql)] * 2, lambda run: race_db.execute("TABLE seats").rowcount == 1)


def test_a_long_statement_is_held_at_its_first_and_last_rows(race, race_db, sending):
    race_db.execute("INSERT INTO accounts SELECT generate_series(3, 150), 0")
    everyone, places = sending("UPDATE accounts SET n = 1"), set()
    report = race.explore(
        [everyone, sending("SELECT sum(n) FROM accounts")],
        lambda run: places.update(s.outcome for s in run.steps),
    )
    assert sorted(int(p.split()[4]) for p in places if "held" in p) == [1, 2, 3, 148, 149]
    assert "first and last few rows" in report.summary
    backwards = sending("BEGIN", BUMP.format(150), BUMP.format(149), "END")
    assert "deadlock" in str(found(race, [everyone, backwards]))


def test_a_plain_statement_gains_no_step_beside_one_with_an_inside(race, race_db, sending):
    race_db.execute("CREATE TABLE receipts (account int REFERENCES accounts)")
    upsert = "INSERT INTO accounts VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET n = 5"
    plain = sending(upsert, "WITH r AS (INSERT INTO receipts VALUES (1)) SELECT 2")

    def check(run):
        assert not any(step.operation.is_inside for step in run.steps if step.actor == "A")

    assert race.explore([plain, sending("UPDATE accounts SET n = 1")], check).complete


def test_a_schedule_of_the_first_format_takes_no_step_inside(race, race_db, sending):
    both = sending("UPDATE accounts SET n = n + 1")
    with pytest.raises(SerialFailure) as first:
        race.explore([both] * 2, lambda run: False)
    assert first.value.schedule.startswith("v1.2.a3b3.")
    with pytest.raises(SerialFailure) as again:
        race.replay(first.value.schedule, [both] * 2, lambda run: False)
    assert [step.kind for step in again.value.run.steps] == ["sql", "commit"] * 2


@pytest.mark.parametrize("tables", [0, 10])
def test_a_plain_role_sees_nothing_of_it_and_nothing_stays(race_db, tables):
    user, password = f"owner_{secrets.token_hex(4)}", secrets.token_hex(8)
    race_db.execute(f"""
        CREATE ROLE {user} LOGIN PASSWORD '{password}';
        ALTER DATABASE "{race_db.address.dbname}" OWNER TO {user};
        ALTER SCHEMA public OWNER TO {user}""")
    ours = "SELECT count(*) FROM pg_trigger UNION ALL SELECT count(*) FROM pg_namespace"
    try:
        with RaceDb(replace(race_db.address, user=user, password=password)) as db, Race(db) as race:
            db.execute("".join(f"CREATE TABLE t{n} ();" for n in range(tables)) + ACCOUNTS)
            db.execute("""
                CREATE TABLE receipts (account int REFERENCES accounts INITIALLY DEFERRED);
                CREATE FUNCTION work() RETURNS text LANGUAGE plpgsql AS $$
                DECLARE changed int; BEGIN
                    RAISE INFO 'before';
                    UPDATE accounts SET n = n + 1;
                    GET DIAGNOSTICS changed = ROW_COUNT;
                    INSERT INTO receipts SELECT 1 WHERE false;
                    RAISE NOTICE 'after';
                    RETURN concat(changed, FOUND, current_setting('lock_timeout'));
                END $$""")
            before, inside = db.execute(ours).fetchall(), []

            def work():
                with psycopg.connect(db.dsn, options="-c lock_timeout=1ms") as conn:
                    notices = []
                    conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))
                    added = conn.execute("INSERT INTO receipts VALUES (1), (2)").rowcount
                    return added, conn.execute("SELECT work()").fetchone()[0], notices

            def look():
                with psycopg.connect(db.dsn, autocommit=True) as conn:
                    conn.execute("TABLE accounts")

            def check(run):
                assert run.results[0] == (2, "2f1ms", ["before", "after"])
                assert db.execute("SELECT sum(n) FROM accounts").fetchone() == (2,)
                inside.extend(step for step in run.steps if step.operation.is_inside)

            assert race.explore([work, look], check).complete
            assert inside
            assert db.execute(ours).fetchall() == before
    finally:
        race_db.execute(f"REASSIGN OWNED BY {user} TO CURRENT_USER; DROP OWNED BY {user}")
        race_db.execute(f"DROP ROLE {user}")


def test_a_crash_strikes_before_or_after_a_statement(race, race_db, sending):
    call = f"DO $$ BEGIN {BUMP.format(1)}; COMMIT; {BUMP.format(2)}; COMMIT; END $$"

    def check(run):
        assert race_db.execute("SELECT DISTINCT n FROM accounts").rowcount == 1

    assert race.explore([sending(call), sending("TABLE accounts")], check, faults="crash").complete


@pytest.mark.parametrize(
    "setting",
    ["SET LOCAL lock_timeout = '1min'", "SELECT set_config('lock_timeout', '1min', true)", ""],
)
def test_lock_timeout_strikes_a_wait_where_one_is_set(race, race_db, counter, setting):
    def add():
        with suppress(psycopg.errors.LockNotAvailable), counter.pool.connection() as conn:
            conn.execute(setting or "SET LOCAL lock_timeout = 0")
            conn.execute("UPDATE counter SET n = n + 1")

    if setting:
        failure = found(race, [add] * 2, counter.check, faults="lock_timeout")
        assert failure.run.fault.kind == "lock_timeout"
        assert "error 55P03" in str(failure)
    else:
        assert race.explore([add] * 2, counter.check, faults="lock_timeout").is_routine


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT FROM accounts FOR UPDATE",
        "SELECT n FROM accounts; SELECT id FROM accounts",
        "DO $$ BEGIN PERFORM FROM accounts; PERFORM FROM accounts; END $$",
    ],
)
def test_what_has_no_gate_is_pointed_out(race, sending, sql):
    assert "was one step" in race.explore([sending(sql)] * 2, anything).summary


@pytest.mark.slow
def test_a_statement_timeout_does_not_fire_because_of_a_hold(race, sending):
    hurried = sending(
        "BEGIN", "SET LOCAL statement_timeout = 100", "UPDATE accounts SET n = 1", "END"
    )
    read = sending("TABLE accounts")

    def slow():
        read()
        time.sleep(0.15)

    assert "whose timeout is short" in race.explore([hurried, slow], anything).summary


def test_a_gate_leaves_no_pending_event_in_the_way(race, race_db, sending):
    race_db.execute("CREATE TABLE r (id int CONSTRAINT key REFERENCES accounts INITIALLY DEFERRED)")
    load = "SET CONSTRAINTS key IMMEDIATE", "INSERT INTO r VALUES (1), (2)", "TRUNCATE r"
    actors = [sending("BEGIN", *load, "END"), sending("TABLE accounts")]
    assert race.explore(actors, anything).complete
