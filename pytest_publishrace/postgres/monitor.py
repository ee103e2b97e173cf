"""Asks Postgres who waits for whom, and what each backend has locked."""

from functools import cached_property
from typing import Any, NamedTuple

import psycopg
from psycopg.pq import ExecStatus

from pytest_publishrace.engine.footprint import Resources
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.locks import Locks

Row = tuple[bytes | None, ...]
FIRST_USER_OID = 16384
GATE_KEYS = 0x70756231, 0x70756232
"""With a backend's pid, each names an advisory lock of ours."""
_GATE_CLASSES = [b"%d" % key for key in GATE_KEYS]

_LOCKS = b"""
    SELECT locktype, relation, mode, granted, classid, objid, objsubid
    FROM pg_lock_status() WHERE pid = $1"""
_BLOCKERS = b"SELECT unnest(pg_blocking_pids($1) || pg_safe_snapshot_blocking_pids($1))"
_HOLDERS = b"""
    WITH locks AS MATERIALIZED (
        SELECT pid, granted, mode, (locktype, database, relation, page, tuple, virtualxid,
                              transactionid, classid, objid, objsubid)::text AS object
        FROM pg_lock_status())
    SELECT holder.pid, waiter.mode, holder.mode FROM locks waiter JOIN locks holder USING (object)
    WHERE waiter.pid = $1 AND NOT waiter.granted AND holder.granted"""
_ADVISORY = b"SELECT DISTINCT pid FROM pg_lock_status() WHERE locktype = 'advisory'"
_RELATION = b"""
    SELECT relkind, relpersistence, relnamespace::regnamespace,
           coalesce(pg_partition_root(oid)::oid, oid)
    FROM pg_class WHERE oid = $1"""
_DEFERRED = b"""
    SELECT tgisinternal, tgconstrrelid, tgfoid::regproc FROM pg_trigger
    WHERE tgrelid = $1 AND tgdeferrable"""
# A caught exception gives up the locks of its block, and other languages can do anything.
_HIDING_FUNCTIONS = rb"""
    SELECT pronamespace::regnamespace FROM pg_proc WHERE oid >= 16384 AND CASE
        WHEN prolang IN (12, 13, 14) THEN proname = 'dblink'
        WHEN prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
            THEN prosrc ~* 'exception' AND prosrc ~* '\mexception\s*(when\M|--|/\*)'
        ELSE true END"""
_ROOT = b"SELECT coalesce(pg_partition_root(oid)::oid, oid) FROM to_regclass($1) oid"
_LOCK_TIMEOUTS = b"""
    SELECT WHERE current_setting('lock_timeout') <> '0' OR EXISTS (
        SELECT FROM pg_db_role_setting WHERE setconfig::text ~ '(?<!dead)lock_timeout'
        AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))"""
_MODES = "AccessShare RowShare RowExclusive ShareUpdateExclusive Share ShareRowExclusive Exclusive"
_STRENGTH = {f"{mode}Lock".encode(): rank for rank, mode in enumerate(_MODES.split())}
_CONFLICTS = ["7", "67", "4567", "34567", "23567", "234567", "1234567", "01234567"]
"""For each mode, weakest first, the modes that it waits for."""
_OUR_SCHEMA = b"_publishrace"
_ROW_WAITS = (b"transactionid", b"tuple", b"spectoken")


class _Relation(NamedTuple):
    bit: int = 0
    is_sequence: bool = False
    unknown: bool = False


class Monitor:
    """Remembers the schema, so it serves one race."""

    def __init__(self, connection: psycopg.Connection[Any], resources: Resources) -> None:
        self._libpq = connection.pgconn
        self._resources = resources
        self._relations: dict[bytes, _Relation] = {}
        self._deferred: dict[bytes, int] = {}

    def blockers(self, pid: int) -> frozenset[int]:
        """A backend that waits at one of our gates is about to say so."""
        return self._pids(_BLOCKERS, pid) - self._pid

    @cached_property
    def _pid(self) -> frozenset[int]:
        return self._pids(b"SELECT pg_backend_pid()")

    def holders(self, pid: int) -> frozenset[int]:
        """Those whose lock is in the way. Postgres can put a waiter ahead of all others."""
        return frozenset(
            int(holder or 0)
            for holder, wanted, held in self.rows(_HOLDERS, pid)
            if str(_STRENGTH.get(held or b"", 7)) in _CONFLICTS[_STRENGTH.get(wanted or b"", 7)]
        )

    def bit_of(self, table: str) -> int:
        return self._resources.bit(self.rows(_ROOT, table.encode())[0][0])

    def bit_of_oid(self, oid: str) -> int:
        return self._relation(oid.encode()).bit

    def has_a_lock_timeout(self) -> bool:
        return bool(self.rows(_LOCK_TIMEOUTS))

    def advisory_holders(self) -> frozenset[int]:
        return self._pids(_ADVISORY)

    def locks(self, pid: int) -> Locks:
        read = claimed = written = checked = sequences = 0
        advisory, has_xid, waiting, unknown = set(), False, False, self._has_hiding_functions
        for kind, oid, mode, granted, *key in self.rows(_LOCKS, pid):
            if kind == b"advisory" and key[0] in _GATE_CLASSES:
                continue
            waiting = waiting or granted == b"f"
            if kind == b"relation" and oid and granted == b"t":
                relation = self._relation(oid)
                read |= relation.bit
                unknown = unknown or relation.unknown
                if mode not in (b"AccessShareLock", b"RowShareLock", b"RowExclusiveLock"):
                    unknown = unknown or mode == b"SIReadLock" or bool(relation.bit)
                elif relation.bit and mode != b"AccessShareLock":
                    sequences |= relation.bit * relation.is_sequence
                    claimed |= relation.bit * (not relation.is_sequence)
                    if mode == b"RowExclusiveLock" and not relation.is_sequence:
                        written |= relation.bit
                        checked |= self._checked_at_commit(oid)
            elif kind == b"advisory":
                advisory.add((mode, granted, *key))
            elif kind in _ROW_WAITS and mode != b"SIReadLock":
                has_xid = has_xid or (kind == b"transactionid" and granted == b"t")
            elif kind != b"virtualxid" or granted == b"f":
                unknown = True
        return Locks(
            read, claimed, written, checked, sequences, frozenset(advisory), has_xid, waiting,
            unknown or checked < 0,
        )  # fmt: skip

    @cached_property
    def _has_hiding_functions(self) -> bool:
        return not all(_is_ours(schema) for (schema,) in self.rows(_HIDING_FUNCTIONS))

    def _relation(self, oid: bytes) -> _Relation:
        if oid not in self._relations:
            rows = self.rows(_RELATION, oid) if int(oid) >= FIRST_USER_OID else []
            kind, persistence, schema, root = rows[0] if rows else (None,) * 4
            if kind in (b"i", b"I", b"t") or _is_ours(schema):
                self._relations[oid] = _Relation()
            else:
                unknown = kind in (None, b"f") or persistence == b"t"
                self._relations[oid] = _Relation(self._resources.bit(root), kind == b"S", unknown)
        return self._relations[oid]

    def _checked_at_commit(self, oid: bytes) -> int:
        """All bits, if a deferred trigger of the application's will run."""
        if oid not in self._deferred:
            bits = 0
            for internal, other, function in self.rows(_DEFERRED, oid):
                if internal == b"t":
                    bits |= self._relation(other if other and other != b"0" else oid).bit
                elif not _is_ours(function):
                    bits = -1
            self._deferred[oid] = bits
        return self._deferred[oid]

    def _pids(self, sql: bytes, *values: int) -> frozenset[int]:
        return frozenset(int(pid) for (pid,) in self.rows(sql, *values) if pid)

    def rows(self, sql: bytes, *values: int | bytes) -> list[Row]:
        """Straight to libpq: this runs after most steps."""
        name = b"q%x" % abs(hash(sql))
        params = [value if isinstance(value, bytes) else b"%d" % value for value in values]
        try:
            result = self._libpq.exec_prepared(name, params)
            if result.error_field(ord("C")) == b"26000":
                self._libpq.prepare(name, sql)
                result = self._libpq.exec_prepared(name, params)
        except psycopg.OperationalError as problem:
            raise PublishraceError(f"Lost Postgres in the middle of a race: {problem}") from None
        if result.status != ExecStatus.TUPLES_OK:
            reason = result.error_message.decode(errors="replace").strip()
            raise PublishraceError(f"Postgres stopped answering in the middle of a race: {reason}")
        value, columns = result.get_value, range(result.nfields)
        return [tuple([value(row, column) for column in columns]) for row in range(result.ntuples)]


def _is_ours(name: bytes | None) -> bool:
    return name is not None and name.startswith(_OUR_SCHEMA)
