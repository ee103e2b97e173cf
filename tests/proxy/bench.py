"""Runs one scenario on a direct connection, through the proxy, and inside races."""

from urllib.parse import quote

import psycopg

SCHEMA = """
CREATE TABLE t (n int PRIMARY KEY, note text);
CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE NOTICE 'committing %', NEW.n; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER "A" AFTER INSERT ON late INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION announce();
CREATE SEQUENCE ids;
CREATE PROCEDURE twice() LANGUAGE plpgsql AS $$ BEGIN
    RAISE NOTICE 'first'; INSERT INTO t VALUES (nextval('ids')); COMMIT;
    INSERT INTO t VALUES (nextval('ids')); END $$;
"""
_ROWS = "SELECT array(SELECT n FROM t UNION ALL SELECT -n FROM late ORDER BY 1)"


def direct_dsn(address):
    login = f"{address.user}:{quote(address.password, safe='')}"
    return f"postgresql://{login}@{quote(address.host, safe='')}:{address.port}/{address.dbname}"


class Bench:
    def __init__(self, db, race):
        self.db, self.race = db, race
        db.execute(SCHEMA)
        self._bystander = psycopg.connect(db.dsn, autocommit=True)

    def close(self):
        self._bystander.close()

    def look(self):
        return self._bystander.execute("SELECT count(*) FROM t").fetchone()[0]

    def rows(self):
        return self.db.execute(_ROWS).fetchone()[0]

    def clear(self):
        self.db.execute("DELETE FROM t; DELETE FROM late; SELECT setval('ids', 1, false)")

    def outside(self, scenario, dsn):
        outcome = scenario(dsn), self.rows()
        self.clear()
        return outcome

    def same_everywhere(self, scenario, **options):
        """Returns what the scenario returned, and the rows that it left."""
        expected = self.outside(scenario, direct_dsn(self.db.address))
        assert self.outside(scenario, self.db.dsn) == expected

        def check(run):
            assert (run.results[0], self.rows()) == expected

        actors = [lambda: scenario(self.db.dsn), self.look]
        self.race.explore(actors, check, **options)
        self.race.burst(actors, check, rounds=2, **options)
        return expected

    def after_faults(self, scenario):
        """The rows that the scenario leaves after each fault, at each of its steps."""
        left = {"crash": set(), "lost_commit": set()}

        def check(run):
            if run.fault and run.fault.actor == 0:
                left[run.fault.kind].add(tuple(self.rows()))

        self.race.explore([lambda: scenario(self.db.dsn), lambda: self.look()], check, faults=left)
        return left
