"""Triggers at which a backend can be held in the middle of a statement.

A gate is shut while we hold one of two advisory locks that are keyed by the backend. Taking the
other before we free the first lets it through exactly one gate.
"""

import secrets

from pytest_publishrace.postgres import quiet
from pytest_publishrace.postgres.monitor import GATE_KEYS, Monitor
from pytest_publishrace.postgres.proxy.session import GATE_CODE
from pytest_publishrace.postgres.quiet import HELPER, Connection, literal, run

_WRITES = "INSERT OR UPDATE OR DELETE"
_EVENTS = {"INSERT": 4, "DELETE": 8, "UPDATE": 16}
"""Their bits in pg_trigger.tgtype."""
_OWN_SETTINGS = "SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = 0"

# INFO reaches the client at once, whatever client_min_messages says.
_GATE = f"""
    DECLARE
        key int;
        statement text;
        skip text;
        skips int8;
    BEGIN
        FOREACH key IN ARRAY ARRAY{list(GATE_KEYS)} LOOP
            CONTINUE WHEN CASE WHEN pg_try_advisory_lock_shared(key, pg_backend_pid())
                               THEN pg_advisory_unlock_shared(key, pg_backend_pid()) END;
            statement := extract(epoch FROM statement_timestamp());
            skip := current_setting('publishrace.skip', true);
            skips := CASE WHEN split_part(skip, ' ', 1) = statement
                          THEN split_part(skip, ' ', 2)::int8 - 1 ELSE -1 END;
            RAISE INFO '% % %', skips < 0, point, relation USING ERRCODE = '{GATE_CODE}';
            IF skips < 0 THEN
                PERFORM pg_advisory_lock_shared(key, pg_backend_pid());
                PERFORM pg_advisory_unlock_shared(key, pg_backend_pid());
                skips := pg_sequence_last_value('{{}}');
            END IF;
            skip := set_config('publishrace.skip', statement || ' ' || skips, true);
            EXIT;
        END LOOP;
        RETURN false;
    END"""

# For each table: whether it can be given triggers without a wait, and the events on which something
# runs for each row at the end of the statement, and at the commit. An UPDATE checks a foreign key
# only if it changes one of the key's columns.
_TABLES = f"""
    SELECT has_table_privilege(c.oid, 'TRIGGER') AND has_schema_privilege(relnamespace, 'USAGE')
           AND c.oid NOT IN (
               SELECT relation FROM pg_locks WHERE relation IS NOT NULL
               AND database = {quiet.THIS_DATABASE}
               AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')),
           c.oid, format('%s.%I', relnamespace::regnamespace, relname), relname, relkind,
           bit_or(events) FILTER (WHERE NOT tginitdeferred), string_agg(DISTINCT key, ', ')
               FILTER (WHERE NOT tginitdeferred),
           bit_or(events) FILTER (WHERE tginitdeferred), string_agg(DISTINCT key, ', ')
               FILTER (WHERE tginitdeferred)
    FROM pg_class c LEFT JOIN (
        SELECT tgrelid, tginitdeferred, quote_ident(attname) AS key,
               tgtype & CASE WHEN tgisinternal THEN 12 ELSE 28 END AS events
        FROM pg_trigger t LEFT JOIN pg_constraint k ON k.oid = tgconstraint
        LEFT JOIN pg_attribute
            ON contype = 'f' AND attrelid = tgrelid AND conrelid = tgrelid AND attnum = ANY (conkey)
        WHERE tgtype & 3 = 1 AND tgenabled IN ('O', 'A') AND strpos(tgname, '{HELPER}') = 0
          AND (contype = 'f' OR NOT tgisinternal)) triggers ON tgrelid = c.oid
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p')
      AND {quiet.user_schema("relnamespace::regnamespace::text")}
    GROUP BY c.oid, relnamespace, relname, relkind"""
_SHUT = b"SELECT pg_catalog.pg_advisory_lock($1, $2)"
_OPEN = b"SELECT pg_catalog.pg_advisory_unlock($1, $2)"
_SWAP = b"SELECT pg_catalog.pg_advisory_lock($1, $3), pg_catalog.pg_advisory_unlock($2, $3)"
_SKIP = b"SELECT pg_catalog.setval($1, $2)"


class Gates:
    """The snapshot overlooks them, as it does all that bears our name."""

    def __init__(self, conn: Connection, monitor: Monitor) -> None:
        self._conn, self._monitor = conn, monitor
        self._name = f"{HELPER}_{secrets.token_hex(4)}"
        self._gate, self._trigger, self._skips = (
            f"{HELPER}.{self._name}_{part}" for part in ("gate", "trigger", "skips")
        )
        self._installed = False
        self._shut: dict[int, int] = {}
        """For each backend, the index of the key that we hold."""
        self._to_skip = 0
        self.left_out = 0
        """The tables that have no gates."""
        self.in_commits = True
        """Off once a gate's pending event has got in the way of a TRUNCATE or an ALTER TABLE."""
        self._deferred: list[str] = []

    def install(self) -> None:
        """On every table: a statement that fails or commits leaves no trace of what it wrote."""
        if self._installed:
            if not self.in_commits:
                with quiet.explaining(self._conn, "remove the triggers for steps inside commits"):
                    run(self._conn, *(f"DROP TRIGGER IF EXISTS {on}" for on in self._deferred))
                self._deferred.clear()
            return
        script = [
            f"CREATE SCHEMA IF NOT EXISTS {HELPER}",
            f"CREATE SEQUENCE {self._skips} MINVALUE 0",
            f"SELECT setval('{self._skips}', 0)",
            f"""CREATE FUNCTION {self._gate}(point text, relation text) RETURNS boolean
                LANGUAGE plpgsql {_OWN_SETTINGS} AS $$ {_GATE.format(self._skips)} $$""",
            f"""CREATE FUNCTION {self._trigger}() RETURNS trigger LANGUAGE plpgsql {_OWN_SETTINGS}
                AS $$ BEGIN PERFORM {self._gate}('check', TG_TABLE_NAME); RETURN NULL; END $$""",
            f"GRANT EXECUTE ON FUNCTION {self._gate} TO PUBLIC",
        ]
        with quiet.explaining(self._conn, "prepare for steps inside statements"):
            for is_free, oid, *table in run(self._conn, _TABLES):
                if is_free == "t":
                    script += self._triggers(*table)
                else:
                    self.left_out |= self._monitor.bit_of_oid(oid)
            run(self._conn, *script)
        self._installed = True

    def close(self) -> None:
        if self._installed:
            self._installed = False
            with quiet.explaining(self._conn, "remove the triggers for steps inside statements"):
                functions = f"DROP FUNCTION IF EXISTS {self._gate}, {self._trigger} CASCADE"
                quiet.drop_helpers(self._conn, functions, f"DROP SEQUENCE IF EXISTS {self._skips}")

    def shut(self, pid: int) -> None:
        self._monitor.rows(_SHUT, GATE_KEYS[0], pid)
        self._shut[pid] = 0

    def let_through(self, pid: int, skip: int = 0) -> None:
        """Past this gate, and `skip` more at which it only says that it has come by."""
        if skip != self._to_skip:
            self._monitor.rows(_SKIP, self._skips.encode(), skip)
            self._to_skip = skip
        held = self._shut[pid]
        self._shut[pid] = 1 - held
        self._monitor.rows(_SWAP, GATE_KEYS[1 - held], GATE_KEYS[held], pid)

    def open(self, pid: int) -> None:
        if pid in self._shut:
            self._monitor.rows(_OPEN, GATE_KEYS[self._shut.pop(pid)], pid)

    def _triggers(self, table: str, name: str, kind: str, *checks: str | None) -> list[str]:
        """A BEFORE ROW trigger would lock the row, and more strongly than an UPDATE may.

        The condition of an AFTER ROW trigger is evaluated as soon as the row is written.
        """

        def trigger(point: str, when: str, sort: str = "") -> str:
            # Triggers fire in the order of their names, and the space puts ours first.
            head = f'CREATE {sort} TRIGGER " {self._name}_{point}"'
            return f"{head} {when} EXECUTE FUNCTION {self._trigger}()"

        def condition(point: str) -> str:
            return f"WHEN ({self._gate}('{point}', {literal(name)}))"

        script = [trigger("write", f"BEFORE {_WRITES} ON {table} {condition('write')}")]
        if kind == "p":
            return script
        script.append(trigger("row", f"AFTER {_WRITES} ON {table} FOR EACH ROW {condition('row')}"))
        if events := _events(*checks[:2]):
            script.append(trigger("check", f"AFTER {events} ON {table} FOR EACH ROW"))
        if events := _events(*checks[2:]):
            when = f"AFTER {events} ON {table} INITIALLY DEFERRED FOR EACH ROW"
            script.append(trigger("deferred", when, "CONSTRAINT"))
            self._deferred.append(f'" {self._name}_deferred" ON {table}')
        return script


def _events(bits: str | None, keys: str | None) -> str:
    events = [event for event, bit in _EVENTS.items() if int(bits or 0) & bit]
    if keys and "UPDATE" not in events:
        events.append(f"UPDATE OF {keys}")
    return " OR ".join(events)
