"""Triggers that spare a restore from looking at every table of a big database."""

from collections.abc import Sequence

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.quiet import (
    HELPER,
    Connection,
    drop_helpers,
    is_superuser,
    oid_array,
    run,
)
from pytest_publishrace.postgres.snapshot.relations import Relation
from pytest_publishrace.postgres.snapshot.undo_log import create_log

_CALM = "0"
_WRITES = "INSERT OR UPDATE OR DELETE"


def log_name(name: str) -> str:
    return f"{HELPER}.{name}_log"


class Watch:
    """A write to a watched table, or any DDL, sets a sequence: the wire.

    A sequence takes no row lock, leaves no dead rows and is no part of a serialization conflict.
    """

    def __init__(
        self, conn: Connection, name: str, copied: Sequence[Relation], logged: Sequence[Relation]
    ) -> None:
        self._name = name
        self._wire = wire = f"{HELPER}.{name}"
        self._logged = {relation.oid: relation for relation in logged}
        self.sees_ddl = is_superuser(conn)
        """Only a superuser may create event triggers."""
        self._copied = {r.oid: r for r in copied if r.kind == "r" or self.sees_ddl}
        self.watched = {*self._copied, *self._logged}
        self.reset = f"SELECT setval('{wire}', {_CALM})"

        function = "CREATE FUNCTION {}() RETURNS {} LANGUAGE plpgsql SECURITY DEFINER AS $$ {} $$"
        trip = f"BEGIN PERFORM pg_catalog.setval('{wire}', {{}}::pg_catalog.int8); RETURN {{}}; END"
        script = [
            f"CREATE SCHEMA IF NOT EXISTS {HELPER}",
            f"CREATE SEQUENCE {wire} MINVALUE {_CALM}",
            function.format(wire, "trigger", trip.format("TG_RELID", "NULL")),
            *(create_log(log_name(name)) if logged else []),
        ]
        for relation in self._copied.values():
            script += self._attach(relation, wire)
        for relation in logged:
            script += self._attach(relation, log_name(name))
        if self.sees_ddl:
            script.append(function.format(f"{wire}_ddl", "event_trigger", trip.format(1, "")))
            # A concurrent index build that fails has no end, but leaves its index behind.
            for event, when in ("end", ""), ("start", "WHEN TAG IN ('CREATE INDEX')"):
                script += [
                    f"CREATE EVENT TRIGGER {name}_{event} ON ddl_command_{event} {when}"
                    f" EXECUTE FUNCTION {wire}_ddl()",
                    f"ALTER EVENT TRIGGER {name}_{event} ENABLE ALWAYS",
                ]
        self._list = f"SELECT tgrelid, xmin FROM pg_trigger WHERE starts_with(tgname, '{name}')"
        self._installed = set(run(conn, *script, self.reset, self._list))

    @property
    def tripped_by(self) -> str:
        """SQL for the oid of a watched table that was written, 1 for DDL, or else NULL."""
        wire = f"nullif(pg_sequence_last_value('{self._wire}'), {_CALM})"
        if not self.watched & self._logged.keys():
            return wire
        released = oid_array(sorted(self._logged.keys() - self.watched))
        return f"""coalesce({wire}, (SELECT relation::int8 FROM {log_name(self._name)}
                                     WHERE relation <> ALL ({released}) LIMIT 1))"""

    def _triggers(self, relation: Relation) -> dict[str, str]:
        if relation.kind == "m":
            return {}
        # A statement on a parent table fires none of its children's statement triggers.
        if relation.is_child or relation.oid in self._logged:
            return {
                self._name: f"BEFORE TRUNCATE ON {relation.name}",
                f"{self._name}_row": f"AFTER {_WRITES} ON {relation.name} FOR EACH ROW",
            }
        return {self._name: f"BEFORE {_WRITES} OR TRUNCATE ON {relation.name}"}

    def _attach(self, relation: Relation, function: str) -> list[str]:
        return [
            f"CREATE TRIGGER {name} {when} EXECUTE FUNCTION {function}();"
            f"ALTER TABLE {relation.name} ENABLE ALWAYS TRIGGER {name}"
            for name, when in self._triggers(relation).items()
        ]

    def release(self, conn: Connection, oids: set[str]) -> None:
        """Stop watching these tables. From now on the caller must look at them each time."""
        relations = [self._copied[oid] for oid in oids & self._copied.keys()]
        self.watched -= oids
        off = "ALTER TABLE {} DISABLE TRIGGER {}"
        run(conn, *(off.format(r.name, name) for r in relations for name in self._triggers(r)))

    def tampered_with(self, conn: Connection) -> set[str]:
        """The tables whose triggers were switched off or dropped, if only for a moment."""
        oids = {oid for oid, _ in self._installed - set(run(conn, self._list))}
        if blind := [r.name for oid, r in self._logged.items() if oid in oids]:
            raise PublishraceError(
                f"Could not restore the database: the triggers of the large table {blind[0]} were "
                "disabled, so its changes are unknown. Disable your own triggers by name instead."
            )
        return oids & self.watched

    def remove(self, conn: Connection) -> None:
        wire, log = self._wire, log_name(self._name)
        drop_helpers(
            conn,
            f"DROP FUNCTION IF EXISTS {wire}_ddl, {wire}, {log} CASCADE",
            f"DROP TABLE IF EXISTS {log}",
            f"DROP SEQUENCE IF EXISTS {wire}",
        )
