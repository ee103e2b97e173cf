"""Finds what changed and puts it back.

Each run of a race changes much the same things. So a restore rewrites whatever has changed in any
run so far and, in the same round trip, asks whether anything else did. Only then does it look
closer.
"""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice

import psycopg

from pytest_publishrace.engine.service import Changes
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres import quiet
from pytest_publishrace.postgres.publications import unpublishing
from pytest_publishrace.postgres.quiet import Connection, Rows, run, run_all
from pytest_publishrace.postgres.snapshot.capture import capture
from pytest_publishrace.postgres.snapshot.catalog import CATALOGS, FINGERPRINT, Catalog
from pytest_publishrace.postgres.snapshot.changes import read_changes
from pytest_publishrace.postgres.snapshot.parts import (
    CopiedTable,
    MaterializedView,
    Part,
    Sequences,
)
from pytest_publishrace.postgres.snapshot.relations import list_relations
from pytest_publishrace.postgres.snapshot.session import Session
from pytest_publishrace.postgres.snapshot.undo_log import LoggedTable
from pytest_publishrace.postgres.snapshot.watch import Watch, log_name

# Up to this many tables are cheaper to look at each time than to fit with triggers.
UNWATCHED_TABLES = 8
_CATALOG_WRITES_BETWEEN_VACUUMS = 100


class Snapshot:
    """The state of a database now.

    `conn` is in autocommit. Until close() it must serve nothing but this and nested snapshots.
    """

    def __init__(self, conn: Connection) -> None:
        name = f"{quiet.HELPER}_{secrets.token_hex(4)}"
        self._conn = conn
        self._superuser = quiet.is_superuser(conn)
        self._log = log_name(name)
        self._watch: Watch | None = None
        self._closed = self._is_routine = False
        self._catalog_writes = 0
        self._hot: dict[Part, list[str]] = {}
        """What has changed in any run so far, with the statements that put it back."""
        self._muting: tuple[list[str], list[str]] = [], []
        with quiet.explaining(conn, "take a snapshot"), ExitStack() as on_failure:
            self._session = Session(conn, name)
            on_failure.callback(self._session.close)
            with quiet.transaction(conn):
                self._catalog = Catalog(conn)
                self._cold = capture(conn, self._log)
                copied = [part.relation for part in self._cold if isinstance(part, CopiedTable)]
                logged = [part.relation for part in self._cold if isinstance(part, LoggedTable)]
                if logged or len(copied) > UNWATCHED_TABLES:
                    self._watch = Watch(conn, name, copied, logged)
                self._fingerprint = self._session.value(FINGERPRINT)
            self._hears_of_ddl = bool(self._watch and self._watch.sees_ddl)
            self._heat([part for part in self._cold if isinstance(part, Sequences)])
            on_failure.pop_all()

    def restore(self) -> None:
        """Go back to the state at construction."""
        with quiet.explaining(self._open_connection(), "restore the database"):
            if not (self._is_routine and self._repeat()):
                self._investigate()
            self._clear_dead_rows()

    def changes(self) -> Changes:
        """The rows that differ from the state at construction."""
        conn = self._open_connection()
        with quiet.explaining(conn, "compare the tables"), quiet.transaction(conn):
            tripped_by, ddl = self._alarms()
            created = []
            if ddl:
                parts = (*self._hot, *self._cold)
                known = {
                    part.relation.oid: part.relation.columns for part in parts if part.relation
                }
                relations = list_relations(conn, superuser=self._superuser)
                # A table with a new column counts as new, so that the column is compared too.
                new = [r for r in relations if r.kind != "S" and known.get(r.oid) != r.columns]
                created = [CopiedTable(relation, []) for relation in new]
            suspects = [*self._hot, *self._changed(everywhere=ddl or bool(tripped_by))]
            tables = [part for part in suspects if isinstance(part, CopiedTable | LoggedTable)]
            remade = {table.relation.oid for table in created}
            tables = [table for table in tables if table.relation.oid not in remade]
            return read_changes(conn, self._session, tables, created)

    def close(self) -> None:
        """Remove every helper and give the connection back. This does not restore."""
        if self._closed:
            return
        self._closed = True
        with quiet.explaining(self._conn, "remove the snapshot's helpers"), ExitStack() as stack:
            stack.callback(self._session.close)
            if self._watch:
                self._watch.remove(self._conn)

    def _open_connection(self) -> Connection:
        if self._closed:
            raise PublishraceError("This snapshot is closed.")
        return self._conn

    def _repeat(self) -> bool:
        """Do as last time, and say whether that was enough."""
        probes = [self._all_else_is_unchanged]
        if not self._hears_of_ddl:
            probes.append(f"SELECT {FINGERPRINT}")
        try:
            answers = self._session.execute([*self._writes, *probes])
        except psycopg.errors.LockNotAvailable:
            raise
        except psycopg.Error:
            # DDL can break the statements. Any other fault shows again in the investigation.
            return False
        self._tell_parts(answers)
        return answers[len(self._writes) :] == [[("t",)], [(self._fingerprint,)]][: len(probes)]

    def _investigate(self) -> None:
        conn, watch = self._conn, self._watch
        self._is_routine = False
        with quiet.transaction(conn):
            tripped_by, ddl = self._alarms()
            noisy = {tripped_by} if tripped_by else set()
            if ddl:
                self._catalog.restore(conn)
                logged = [p for p in (*self._hot, *self._cold) if isinstance(p, LoggedTable)]
                run(conn, *(table.forget_added_columns() for table in logged))
                noisy |= watch.tampered_with(conn) if watch else set()
            changed = self._changed(everywhere=ddl or bool(tripped_by))
            if watch:
                watch.release(conn, noisy | {p.relation.oid for p in changed if p.relation})
            self._heat(changed)
            self._rewrite(catalogs_changed=ddl or bool(tripped_by))
        self._is_routine = not self._muting[0] and all(part.repeatable for part in self._hot)

    def _alarms(self) -> tuple[str | None, bool]:
        """What tripped the wire, and whether the catalogs have changed."""
        tripped_by = self._session.value(self._watch.tripped_by) if self._watch else None
        if self._hears_of_ddl and not tripped_by:
            return None, False
        return tripped_by, self._session.value(FINGERPRINT) != self._fingerprint

    def _unwatched(self) -> list[Part]:
        watched = self._watch.watched if self._watch else set()
        return [p for p in self._cold if not (p.relation and p.relation.oid in watched)]

    def _changed(self, *, everywhere: bool) -> list[Part]:
        parts = self._cold if everywhere else self._unwatched()
        query = f"SELECT unnest(ARRAY[{', '.join(part.unchanged for part in parts)}]::bool[])"
        [same] = self._session.execute([query])
        return [part for part, (answer,) in zip(parts, same, strict=True) if answer != "t"]

    def _heat(self, parts: list[Part]) -> None:
        for part in parts:
            if isinstance(part, MaterializedView) and not self._superuser:
                raise PublishraceError(
                    f"Could not restore the database: the materialized view {part.relation.name} "
                    "was refreshed, and only a superuser can put its old rows back."
                )
        if any(part.relation for part in parts):
            relations = [part.relation for part in (*self._hot, *parts) if part.relation]
            oids = [relation.oid for relation in relations]
            self._muting = unpublishing(self._conn, oids)
            if any(relation.reactive for relation in relations):
                before, after = quiet.muting(self._conn, oids, constraints=True)
                self._muting = self._muting[0] + before, self._muting[1] + after
        self._hot |= {part: part.statements() for part in parts}
        self._cold = [part for part in self._cold if part not in self._hot]
        self._writes = [statement for statements in self._hot.values() for statement in statements]
        calm = [part.unchanged for part in self._unwatched()]
        calm += [f"{self._watch.tripped_by} IS NULL"] if self._watch else []
        self._all_else_is_unchanged = f"SELECT {' AND '.join(calm) or 'true'}"

    def _rewrite(self, first: Sequence[str] = (), *, catalogs_changed: bool) -> None:
        mute, unmute = self._muting
        run(self._conn, *mute, *first)
        if repeatable := all(part.repeatable for part in self._hot):
            self._tell_parts(self._session.execute(self._writes))
        else:
            self._tell_parts(run_all(self._conn, self._writes))
        run(self._conn, *unmute, *([self._watch.reset] if self._watch else []))
        if catalogs_changed or mute or not repeatable:
            self._fingerprint = self._session.value(FINGERPRINT)
        self._catalog_writes += 1

    def _tell_parts(self, answers: list[Rows]) -> None:
        remaining = iter(answers)
        for part, statements in self._hot.items():
            part.restored(list(islice(remaining, len(statements))))

    def _clear_dead_rows(self) -> None:
        worn = [part for part in self._hot if isinstance(part, CopiedTable) and part.worn]
        logged = [part for part in self._hot if isinstance(part, LoggedTable)]
        bloated = [part.relation for part in logged if part.bloated]
        vacuum = [relation.name for relation in bloated]
        vacuum += [self._log] if any(part.log_is_bloated for part in logged) else []
        if self._catalog_writes >= _CATALOG_WRITES_BETWEEN_VACUUMS:
            self._catalog_writes = 0
            vacuum += CATALOGS
        for name in vacuum:
            # Shortening a file can wait seconds for a lock, except on the log, which nobody reads.
            options = f"SKIP_LOCKED, INDEX_CLEANUP, TRUNCATE {name == self._log}"
            run(self._conn, f"VACUUM ({options}) {name}")
        script = [s for table in worn for s in table.truncate(superuser=self._superuser)]
        script += [relation.put_statistics_back() for relation in bloated if self._superuser]
        if script:
            with quiet.transaction(self._conn):
                # An outdated fingerprint is harmless while nobody asks for it.
                self._rewrite(script, catalogs_changed=not self._hears_of_ddl)
